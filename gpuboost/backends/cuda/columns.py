"""Keeps the device's view of the features that a round has drawn, and launches features.cu."""

from typing import Any

import numpy as np

from gpuboost.backends.cuda.kernels import Launcher
from gpuboost.backends.protocol import Storage
from gpuboost.layout import NONE

_MAX_LAYERS = 64


class DrawnColumns:
    """The copy always has the same size, so that a captured round can go on using it."""

    def __init__(self, launcher: Launcher, storage: Storage, arguments: dict[str, Any]) -> None:
        self._storage, self._arguments = storage, arguments
        self.histogram_arguments, self._gather = {}, None
        if arguments["drawn_count"]:
            tiles, _, width = arguments["drawn_bins"].shape
            self.histogram_arguments = {
                "bins": arguments["drawn_bins"],
                "byte_cells": arguments["drawn_cells"],
                "column_count": arguments["drawn_count"],
                "tile_width": width,
            }
            self._gather = launcher.over(
                "features.gather_columns",
                arguments["row_count"],
                arguments | {"drawn_width": width},
                layers=min(tiles, _MAX_LAYERS),
            )

    def select(self, in_tree: np.ndarray) -> None:
        self._arguments["in_tree"].set(in_tree.view(np.uint8))
        if self._gather is None:
            return
        drawn = self._storage.columns_of(in_tree)
        columns = np.zeros(self._arguments["drawn_count"], np.int32)
        columns[: len(drawn)] = drawn
        cells = self._storage.byte_cells[columns]
        cells[len(drawn) :] = NONE
        self._arguments["drawn_columns"].set(columns)
        self._arguments["drawn_cells"].set(cells)
        self._gather()
