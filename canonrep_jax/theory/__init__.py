"""What the group alone says about a task, before any training. NumPy, in float64."""
