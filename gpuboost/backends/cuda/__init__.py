"""The CUDA backend. Importing it does not import CuPy."""
