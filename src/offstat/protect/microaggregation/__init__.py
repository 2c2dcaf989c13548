"""Microaggregation: replace amounts by the means of groups of at least k similar records."""
