"""Estimates from the totals of merged areas."""
