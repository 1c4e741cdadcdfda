"""What the home holds: artifacts, and a record of each run."""
