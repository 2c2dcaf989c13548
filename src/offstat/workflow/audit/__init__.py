"""Testing a public file as an intruder would."""
