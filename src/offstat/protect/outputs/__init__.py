"""Output checking: whether a value for each record would give confidential columns away."""
