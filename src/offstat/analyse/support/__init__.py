"""Change of support: from counts on one set of areas, noisy or not, to counts on another."""
