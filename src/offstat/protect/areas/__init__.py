"""Merging neighbouring areas until their totals may be published."""
