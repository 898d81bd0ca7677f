"""Tasks that are given as a formula in a, b and so on: its syntax, and its values modulo p or in a group."""
