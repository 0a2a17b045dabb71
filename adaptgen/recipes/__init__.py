"""Standard designs, each a short function in the public calls."""
