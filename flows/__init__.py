"""Wiring. A flow reads like the table of contents of a run."""

import seqloom.tasks  # noqa: F401  switches telemetry off before a flow imports Prefect
