"""Methods that join files: record linkage and deduplication."""
