"""The paper's mathematics: margins, the subspace V*, the deviation from it, and the metrics."""
