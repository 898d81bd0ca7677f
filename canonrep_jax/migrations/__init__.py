"""All that is kept for the folders of earlier versions.

`folders` restates stored data. It needs no JAX, and lies below all other layers. `pieces` runs a user's own code, and
so lies above `training`.
"""
