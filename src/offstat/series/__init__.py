"""Time series: seasonal adjustment, and clustering by dynamics."""
