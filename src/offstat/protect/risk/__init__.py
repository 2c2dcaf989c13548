"""Re-identification risk: how many people in the population share each record's keys."""
