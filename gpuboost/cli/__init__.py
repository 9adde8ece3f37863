"""The `gpuboost` command. `arguments` declares the commands, and each has its own module."""
