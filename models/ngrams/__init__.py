"""N-gram models over integer ids."""
