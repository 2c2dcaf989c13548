"""A release: protected data with the mechanism that made it."""
