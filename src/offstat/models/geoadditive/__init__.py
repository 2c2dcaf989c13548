"""Regression with smooth curves and area effects (Kandala, Lang, Klasen and Fahrmeir 2001)."""
