"""Compiled loops of the tree grower. Importing any of them imports Numba."""
