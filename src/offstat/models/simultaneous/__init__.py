"""Recursive systems of binary and continuous equations with correlated errors."""
