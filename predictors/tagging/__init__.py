"""Taggers and segmenters."""
