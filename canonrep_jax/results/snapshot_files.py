"""The two ways in which other parts of the package make a `Snapshot`."""

from canonrep_jax.results.snapshot import Snapshot

snapshot_of = Snapshot._from_all_seeds
read_snapshot_file = Snapshot._from_file
