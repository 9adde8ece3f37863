"""Integer arrays as messages. Most of a histogram's 64-bit sums fit in 32, and are sent so."""

from collections.abc import Sequence

import numpy as np

_NARROWED_BYTES = 2**15
_MOST_WIDE_SHARE = 1 / 8  # each takes 16 bytes more


class Packer:
    """For one connection. Fresh memory would cost as much in page faults as the sending does.

    Two buffers take turns. Messages alternate, so the other side has used the older one by then.
    """

    def __init__(self) -> None:
        self._buffers = [np.empty(0, np.uint8), np.empty(0, np.uint8)]

    def pack(self, values: np.ndarray) -> list[bytes | memoryview]:
        """The values; or their low halves, the places of those that need more, and the rest."""
        self._buffers.reverse()
        if len(self._buffers[0]) < values.nbytes:
            self._buffers[0] = np.empty(values.nbytes, np.uint8)
        buffer = self._buffers[0][: values.nbytes]
        if values.dtype == np.int64 and values.nbytes >= _NARROWED_BYTES:
            half = buffer[: len(buffer) // 2]
            narrow, is_wide = half.view(np.int32), buffer[-len(values) :].view(bool)
            narrow[:] = values
            wide = np.flatnonzero(np.not_equal(narrow, values, out=is_wide)).astype(np.int64)
            if len(wide) <= _MOST_WIDE_SHARE * len(values):
                return [half.data, wide.tobytes(), (values[wide] - narrow[wide]).tobytes()]
        buffer.view(values.dtype)[:] = values
        return [buffer.data]


def add_packed(values: np.ndarray, parts: Sequence[bytes]) -> None:
    if len(parts) == 1:
        values += np.frombuffer(parts[0], values.dtype)
        return
    narrow, wide, rests = parts
    values += np.frombuffer(narrow, np.int32)
    values[np.frombuffer(wide, np.int64)] += np.frombuffer(rests, np.int64)
