"""Bayesian networks of categorical variables: scores, searches and graphs."""
