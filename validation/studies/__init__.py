"""One module a method. Each function marked `@study` or `@long_study` makes one table."""
