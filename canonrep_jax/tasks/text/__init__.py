"""Tables and splits as people save them in text: first into cells, and then read as a square or as a list."""
