"""Density maps from rounded coordinates, or from counts in polygons."""
