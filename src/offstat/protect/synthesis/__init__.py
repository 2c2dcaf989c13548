"""Partial synthesis: the keys of rare records, redrawn."""
