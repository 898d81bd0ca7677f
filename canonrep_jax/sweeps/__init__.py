"""Many conditions in one folder: the grid, training it here or on a cluster, and its summary."""
