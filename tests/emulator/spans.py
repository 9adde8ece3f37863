"""What pending work holds of an array: its bytes and layout, but not its ownership."""

import functools

import numpy as np

from .memory import address_of


class Span:
    def __init__(self, allocation, host):
        self.allocation = allocation
        self.host = host

    @functools.cached_property
    def address(self):
        return address_of(self.host)

    def bounds(self):
        """The first address that the elements cover, and the one after the last."""
        axes = zip(self.host.shape, self.host.strides, strict=True)
        reaches = [(length - 1) * stride for length, stride in axes]
        begin = self.address + sum(reach for reach in reaches if reach < 0)
        end = self.address + sum(reach for reach in reaches if reach > 0) + self.host.itemsize
        return begin, end

    @property
    def is_tracked(self):
        return self.allocation.written is not None and self.host.size > 0

    def written(self):
        """The flags that say which bytes were written, laid out like the elements."""
        offset = self.address - self.allocation.begin
        flags = self.allocation.written
        return np.ndarray(self.host.shape, self._flag_type(), flags, offset, self.host.strides)

    def fully_written(self):
        """The flags of one element whose bytes were all written."""
        return np.ones(self.host.itemsize, np.uint8).view(self._flag_type())[0]

    def _flag_type(self):
        size = self.host.itemsize
        return np.dtype(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}")

    def has_unwritten(self):
        return self.is_tracked and bool((self.written() != self.fully_written()).any())

    def store(self, values, key=..., flags=None):
        """Assign to `key`. The elements count as written, unless `flags` say otherwise."""
        self.host[key] = values
        if self.is_tracked:
            self.written()[key] = self.fully_written() if flags is None else flags
