"""Losses and metrics, above the kernels that compute them row by row."""
