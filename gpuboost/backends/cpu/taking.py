"""Adds looked-up terms. NumPy would first widen the places, and then store what it looks up."""

import numpy as np

from gpuboost.backends.cpu import jit
from gpuboost.backends.cpu.row_loops import in_parts
from gpuboost.workers import Workers

_SAVED_SECONDS = 2e-9  # for each place


def add_taken(sums: np.ndarray, terms: np.ndarray, places: np.ndarray, workers: Workers) -> None:
    if jit.pays(places.size * _SAVED_SECONDS):
        flat = sums.ravel(), terms.ravel(), places.ravel()
        in_parts(workers, jit.compiled(_add), places.size, places.size, *flat)
    else:
        sums += terms.take(places)


def _add(start: int, stop: int, sums: np.ndarray, terms: np.ndarray, places: np.ndarray) -> None:
    for index in range(np.uint64(start), np.uint64(stop)):
        sums[index] += terms[np.uint32(places[index])]
