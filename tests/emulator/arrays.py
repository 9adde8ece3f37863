"""The stand-in `cupy.ndarray`: layout, views, indexing, copies and transfers.

operations.py adds the arithmetic and the reductions.
"""

import math
import operator

import numpy as np

from .counters import DEVICE_TO_HOST, HOST_TO_DEVICE, Transfer
from .devices import Device
from .errors import EmulatorError
from .machine import Work, current, locked
from .memory import MemoryPointer, alloc, is_pinned
from .spans import Span

DLPACK_CUDA = 2


def _from_host_view(name):
    return property(lambda self: getattr(self._span.host, name))


class ndarray:
    __array_priority__ = 100
    __hash__ = None

    shape = _from_host_view("shape")
    dtype = _from_host_view("dtype")
    ndim = _from_host_view("ndim")
    size = _from_host_view("size")
    nbytes = _from_host_view("nbytes")
    itemsize = _from_host_view("itemsize")
    strides = _from_host_view("strides")
    flags = _from_host_view("flags")

    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        shape = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
        dtype = np.dtype(dtype)
        if dtype.kind not in "biufcV" or dtype.hasobject:
            raise ValueError(f"Unsupported dtype {dtype}")
        if min(shape, default=0) < 0:
            raise ValueError("Negative dimensions are not allowed")
        memptr = memptr or alloc(math.prod(shape) * dtype.itemsize)
        self._memory = memptr.mem
        allocation = memptr.mem._allocation
        offset = memptr.ptr - memptr.mem.ptr
        host = np.ndarray(shape, dtype, allocation.bytes, offset, strides, order)
        self._span = Span(allocation, host)

    def _view(self, host):
        view = object.__new__(ndarray)
        view._memory = self._memory
        view._span = Span(self._span.allocation, host)
        return view

    @property
    def device(self):
        return Device(self._memory.device_id)

    @property
    def data(self):
        offset = self._span.address - self._memory.ptr if self.size else 0
        return MemoryPointer(self._memory, offset)

    def __repr__(self):
        return f"<emulated cupy.ndarray {self.shape} {self.dtype} on device {self.device.id}>"

    def __len__(self):
        return len(self._span.host)

    def __iter__(self):
        return (self[position] for position in range(len(self)))

    # Views

    @property
    def T(self):
        return self.transpose()

    def transpose(self, *axes):
        return self._view(self._span.host.transpose(*axes))

    def view(self, dtype=None):
        return self._view(self._span.host.view(self.dtype if dtype is None else dtype))

    def reshape(self, *shape, order="C"):
        host = self._span.host.reshape(*shape, order=order)
        if host.size and not np.may_share_memory(host, self._span.host):
            return self.copy(order).reshape(*shape, order=order)
        return self._view(host)

    def ravel(self, order="C"):
        # A view where possible, even a strided one, so that no caller relies on contiguity.
        return self.reshape(-1, order=order)

    # Copies on the device

    def _resolve_order(self, order):
        if order in ("C", "F"):
            return order
        return "F" if self.flags.f_contiguous and not self.flags.c_contiguous else "C"

    def astype(self, dtype, order="K", *, copy=True):
        laid_out = order in ("K", "A", None) or self.flags[order]
        if not copy and laid_out and self.dtype == dtype:
            return self
        result = ndarray(self.shape, dtype, order=self._resolve_order(order))
        result[...] = self
        return result

    def copy(self, order="C"):
        return self.astype(self.dtype, order)

    def fill(self, value):
        self[...] = value

    @locked
    def __getitem__(self, key):
        key = _as_key(key)
        if not any(isinstance(part, ndarray) for part in key):
            # With an ellipsis NumPy gives a view even of a single element.
            has_ellipsis = any(part is ... for part in key)
            return self._view(self._span.host[key if has_ellipsis else (*key, ...)])
        queue, source, spans = _indexing_queue(self, key), self._span, to_spans(key)
        result = ndarray(to_dummies(source)[_dummy_key(spans)].shape, self.dtype)
        submit(queue, _gather, result._span, source, spans)
        return result

    @locked
    def __setitem__(self, key, value):
        if isinstance(value, (list, tuple)) or (isinstance(value, np.ndarray) and value.ndim):
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        if not isinstance(value, ndarray):
            value = np.array(value, self.dtype)
        key = _as_key(key)
        if not any(isinstance(part, ndarray) for part in key):
            target = self[key]
            _require_fit(value.shape, target.shape)
            submit(queue_for(target, value), _scatter, target._span, (...,), to_spans(value))
            return
        queue = _indexing_queue(self, key, value)
        submit(queue, _scatter, self._span, to_spans(key), to_spans(value))

    # Transfers

    @locked
    def get(self, stream=None, order="C", out=None, blocking=True):
        if out is None:
            out = np.empty(self.shape, self.dtype, self._resolve_order(order))
        else:
            self._require_twin(out)
            if not (out.flags.c_contiguous or out.flags.f_contiguous):
                raise RuntimeError(
                    "`out` cannot be specified when copying to non-contiguous ndarray"
                )
        if self.size:
            queue = self._transfer(DEVICE_TO_HOST, stream, lambda span: np.copyto(out, span.host))
            # A copy into pageable memory makes the host wait, whatever was asked.
            if blocking or not is_pinned(out):
                queue.synchronize("ndarray.get")
        return out

    @locked
    def set(self, arr, stream=None):
        self._require_twin(arr)
        if not (self.flags.c_contiguous or self.flags.f_contiguous):
            raise RuntimeError("Cannot set to non-contiguous array")
        # CUDA stages pageable memory before it returns, and reads pinned memory when it gets to it.
        same_layout = arr.flags["C" if self.flags.c_contiguous else "F"]
        source = arr if same_layout and is_pinned(arr) else arr.copy()
        self._transfer(HOST_TO_DEVICE, stream, lambda span: span.store(source))

    def _require_twin(self, host):
        if not isinstance(host, np.ndarray):
            raise TypeError("Only numpy.ndarray can be copied to or from cupy.ndarray")
        if host.dtype != self.dtype:
            raise TypeError(f"{host.dtype} array does not match {self.dtype} array")
        if host.shape != self.shape:
            raise ValueError(f"Shape mismatch: {host.shape} and {self.shape}")

    def _transfer(self, direction, stream, copy):
        with self.device:
            queue = queue_for(self, stream=stream)
        queue.refuse_in_capture("a copy between host and device")
        current().counters.transfers.append(Transfer(direction, self.nbytes))
        _enqueue(queue, copy, self._span)
        return queue

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __bool__(self):
        return bool(self.get())

    # Interchange

    def __array__(self, dtype=None, copy=None):
        raise TypeError(
            "Implicit conversion to a NumPy array is not allowed. "
            "Please use `.get()` to construct a NumPy array explicitly."
        )

    def __reduce__(self):
        return upload, (self.get(),)

    @property
    def __cuda_array_interface__(self):
        return {
            "shape": self.shape,
            "typestr": self.dtype.str,
            "descr": self.dtype.descr,
            "data": (self.data.ptr, False),
            "strides": None if self.flags.c_contiguous else self.strides,
            "stream": current().queue().handle,
            "version": 3,
        }

    def __dlpack_device__(self):
        return DLPACK_CUDA, self.device.id

    @locked
    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("the stand-in exports only to the array's own device")
        if stream != -1:
            producer = queue_for(self)
            producer.card.queue_at(stream).wait_for(producer, producer.submitted)
        return DLPackCapsule(self)


class DLPackCapsule:
    """Not a real capsule, so that no real library takes emulated memory for its own."""

    def __init__(self, array):
        self.array = array


@locked
def upload(host, order="C"):
    result = ndarray(host.shape, host.dtype, order=order)
    # CuPy stages the data at once, even when it is pinned already.
    staged = host.copy()
    result._transfer(HOST_TO_DEVICE, None, lambda span: span.store(staged))
    return result


def _map_leaves(convert, kind, value):
    if isinstance(value, (list, tuple)):
        return tuple(_map_leaves(convert, kind, item) for item in value)
    if isinstance(value, dict):
        return {name: _map_leaves(convert, kind, item) for name, item in value.items()}
    return convert(value) if isinstance(value, kind) else value


def leaves(kind, value):
    """Everything of type `kind` in nested tuples, lists and dicts."""
    found = []
    _map_leaves(found.append, kind, value)
    return found


def to_spans(value):
    return _map_leaves(lambda array: array._span, ndarray, value)


def to_dummies(value):
    """Zeros in place of each span: enough to learn a result's shape before its inputs exist."""
    return _map_leaves(
        lambda span: np.broadcast_to(np.zeros((), span.host.dtype), span.host.shape), Span, value
    )


def to_values(value, flush=True):
    """The contents of each span, as an operation that computes with them sees them."""

    def read(span):
        if span.has_unwritten():
            raise EmulatorError("an array operation reads unwritten memory")
        return flush_denormals(span.host) if flush else span.host

    return _map_leaves(read, Span, value)


def flush_denormals(values):
    if values.dtype != np.float32:
        return values
    tiny = np.abs(values) < np.finfo(np.float32).smallest_normal
    return np.where(tiny, np.copysign(np.float32(0), values), values)


def queue_for(*operands, stream=None):
    queue = current().queue(stream)
    for array in leaves(ndarray, operands):
        queue.card.require_own(array._span.allocation.card, "an array")
    return queue


def submit(queue, function, *arguments):
    current().counters.array_operations += 1
    _enqueue(queue, function, *arguments)


def _enqueue(queue, function, *arguments):
    def run():
        with np.errstate(all="ignore"):
            try:
                function(*arguments)
            except IndexError as error:
                raise EmulatorError(f"{error}; CuPy would wrap around") from error

    queue.submit(Work(run, tuple(span.allocation for span in leaves(Span, arguments))))


def _as_key(key):
    parts = key if isinstance(key, tuple) else (key,)
    return tuple(
        upload(np.asarray(part)) if isinstance(part, (list, np.ndarray)) else part for part in parts
    )


def _indexing_queue(array, key, value=None):
    queue = queue_for(array, key, value)
    if any(part.dtype == bool for part in leaves(ndarray, key)):
        queue.synchronize("boolean indexing")
    return queue


def _dummy_key(key):
    return tuple(
        part.host if isinstance(part, Span) and part.host.dtype == bool else to_dummies(part)
        for part in key
    )


def _require_fit(value_shape, target_shape):
    if math.prod(np.broadcast_shapes(value_shape, target_shape)) != math.prod(target_shape):
        raise ValueError(f"could not broadcast shape {value_shape} into shape {target_shape}")


def _gather(result, source, key):
    key = to_values(key)
    result.store(source.host[key], flags=source.written()[key] if source.is_tracked else None)


def _has_index_for_each(key, values):
    indices = key[0] if len(key) == 1 else None
    is_indices = isinstance(indices, np.ndarray) and indices.dtype != bool
    return is_indices and indices.ndim == 1 and indices.shape == values.shape and values.size > 1


def _scatter(target, key, value):
    key = to_values(key)
    if isinstance(value, Span) and target.host.ndim == 1 and _has_index_for_each(key, value.host):
        # Of several writes to one element NumPy keeps the last, and CuPy any. Keep the first.
        key, value = (key[0][::-1],), Span(value.allocation, value.host[::-1])
    if not isinstance(value, Span):
        target.store(value, key)
    elif value.host.dtype == target.host.dtype:
        target.store(value.host, key, value.written() if value.is_tracked else None)
    else:
        target.store(flush_denormals(to_values(value).astype(target.host.dtype)), key)
