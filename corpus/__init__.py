"""Readers, writers, tokenizers, vocabulary and counts: frames in, frames out."""
