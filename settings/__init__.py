"""The typed configuration, and the errors users see."""
