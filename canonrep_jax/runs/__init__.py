"""The host loop and the run folder. Neither knows what is being trained."""
