"""Pure functions that train and measure one run, and their mapping over runs and devices."""
