"""The emulator's own error, and the CuPy errors that callers may want to catch."""


class EmulatorError(Exception):
    """A fault in the code under test.

    It is no RuntimeError, so that code which handles CUDA's errors does not swallow it.
    """


class OutOfMemoryError(MemoryError):
    def __init__(self, size, total, limit=0):
        super().__init__(
            f"Out of memory allocating {size:,} bytes (allocated so far: {total:,} bytes)."
        )
        self._size, self._total, self._limit = size, total, limit

    def __reduce__(self):
        return type(self), (self._size, self._total, self._limit)


NO_DEVICE = 100
INVALID_DEVICE = 101
_STATUS_TEXT = {
    2: "cudaErrorMemoryAllocation: out of memory",
    35: "cudaErrorInsufficientDriver: CUDA driver version is insufficient for CUDA runtime version",
    NO_DEVICE: "cudaErrorNoDevice: no CUDA-capable device is detected",
    INVALID_DEVICE: "cudaErrorInvalidDevice: invalid device ordinal",
}


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(_STATUS_TEXT.get(status, f"CUDA error {status}"))
        self.status = status


class CUDADriverError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA driver error {status}")
        self.status = status
