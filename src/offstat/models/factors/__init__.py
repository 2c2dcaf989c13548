"""Factor analysis: the fit, the rotations, the scores and their report."""
