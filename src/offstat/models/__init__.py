"""Models of survey data."""
