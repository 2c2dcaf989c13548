"""The methodologist's side: measure the risk in confidential records, and reduce it."""
