"""The stand-in `cupyx.scipy.sparse`: compressed matrices, whose conversions SciPy computes."""

import numpy as np
import scipy.sparse

from .arrays import ndarray, upload
from .operations import apply


class Compressed:
    format = None

    def __init__(self, arg1, shape=None):
        """From a SciPy matrix, or from the device arrays (data, indices, indptr)."""
        if scipy.sparse.issparse(arg1):
            host = arg1.asformat(self.format)
            arg1, shape = map(upload, (host.data, host.indices, host.indptr)), host.shape
        self.data, self.indices, self.indptr = parts = tuple(arg1)
        if not all(isinstance(part, ndarray) and part.ndim == 1 for part in parts):
            raise ValueError("data, indices, and indptr must be 1-D cupy arrays")
        if self.data.dtype.char not in "?fdFD":
            raise ValueError(f"cupyx.scipy.sparse does not support dtype {self.data.dtype}")
        self._shape = tuple(shape)

    shape = property(lambda self: self._shape)
    dtype = property(lambda self: self.data.dtype)
    nnz = property(lambda self: self.data.size)

    @property
    def has_canonical_format(self):
        (is_canonical,) = self._compute(lambda host: (np.array(host.has_canonical_format),))
        return bool(is_canonical)

    def copy(self):
        return type(self)([part.copy() for part in self._parts()], self.shape)

    def sum_duplicates(self):
        def summed(host):
            host.sum_duplicates()
            return host.data, host.indices, host.indptr

        self.data, self.indices, self.indptr = self._compute(summed)

    def _parts(self):
        return self.data, self.indices, self.indptr

    def _compute(self, function):
        """Device arrays from what `function` makes of a SciPy copy, with no transfer counted."""

        def cusparse(*parts):
            kind = getattr(scipy.sparse, f"{self.format}_array")
            return function(kind(parts, shape=self.shape, copy=True))

        return apply(cusparse, self._parts(), {}, flush=False, synchronises=True)


class csr_matrix(Compressed):
    format = "csr"

    def tocsr(self, copy=False):
        return self.copy() if copy else self


class csc_matrix(Compressed):
    format = "csc"

    def tocsr(self, copy=False):
        def by_row(host):
            host = host.tocsr()
            return host.data, host.indices, host.indptr

        return csr_matrix(self._compute(by_row), self.shape)
