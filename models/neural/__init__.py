"""Networks and their one training loop."""
