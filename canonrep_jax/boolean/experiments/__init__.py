"""An experiment is a function from a request and a way to train, to a figure, a table and findings."""
