"""Tables with their codebooks, and the files and folders that hold them."""
