"""The NumPy backend. Each module is the twin of the kernel file of the same name."""
