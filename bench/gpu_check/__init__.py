"""Checks and times gpuboost on a GPU host. See docs/gpu-check.md."""
