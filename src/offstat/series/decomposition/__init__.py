"""Seasonal adjustment by a structural model, on the banded covariance of its differences."""
