"""Bayesian networks of surveys: learning, queries, synthetic records and a public page."""
