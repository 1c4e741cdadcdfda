"""The processes behind a run and behind `seqloom up`."""
