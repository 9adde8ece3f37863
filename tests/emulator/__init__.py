"""Runs unchanged CUDA kernels and CuPy launch code without a GPU. See docs/emulator.md."""

from contextlib import contextmanager

from . import machine, stand_in
from .errors import EmulatorError

__all__ = ["EmulatorError", "emulate"]


@contextmanager
def emulate(profile="t4", check=False, seed=0, devices=1, memory_bytes=None):
    """Make `import cupy` give the stand-in, with a fresh machine behind it, and yield the machine.

    Work that is still pending at the end runs then, so that its faults are not lost.
    """
    gpu = machine.Machine(profile, check, seed, devices, memory_bytes)
    with stand_in.installed(), machine.running(gpu):
        yield gpu
