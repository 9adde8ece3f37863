"""A whole fit() beside that of each peer, on the same tables and at matched settings."""
