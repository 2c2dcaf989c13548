"""Slow checks of accuracy and coverage. `run.py` runs them, and writes the manual's tables."""
