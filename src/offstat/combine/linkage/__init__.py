"""Finding the records that belong to one person, across two files or within one."""
