"""Usual intake from a few days of recalls (Daniels and Carriquiry, 2001)."""
