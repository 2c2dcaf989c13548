"""Local suppression: blank as few key values as make every record one of k."""
