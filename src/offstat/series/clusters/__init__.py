"""Clusters of series that follow the same autoregression."""
