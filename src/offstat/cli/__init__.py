"""Commands made from the public functions. This is the only code that prints."""
