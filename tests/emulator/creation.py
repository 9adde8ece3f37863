"""Functions that make arrays, or take them from the host and from other libraries."""

import numpy as np

from .arrays import DLPACK_CUDA, DLPackCapsule, ndarray, submit, upload
from .devices import Device
from .errors import EmulatorError
from .machine import current, locked
from .memory import pointer_at


def empty(shape, dtype=float, order="C"):
    return ndarray(shape, dtype, order=order)


def full(shape, fill_value, dtype=None, order="C"):
    if dtype is None:
        dtype = (fill_value if isinstance(fill_value, ndarray) else np.array(fill_value)).dtype
    result = empty(shape, dtype, order)
    result.fill(fill_value)
    return result


def zeros(shape, dtype=float, order="C"):
    return full(shape, 0, np.dtype(dtype), order)


def ones(shape, dtype=float, order="C"):
    return full(shape, 1, np.dtype(dtype), order)


def empty_like(prototype, dtype=None):
    dtype = prototype.dtype if dtype is None else dtype
    return empty(prototype.shape, dtype, prototype._resolve_order("K"))


def zeros_like(a, dtype=None):
    result = empty_like(a, dtype)
    result.fill(0)
    return result


@locked
def arange(start, stop=None, step=1, dtype=None):
    values = np.arange(*((0, start) if stop is None else (start, stop)), step, dtype=dtype)
    result = empty(values.shape, values.dtype)
    submit(current().queue(), lambda span: span.store(values), result._span)
    return result


@locked
def array(obj, dtype=None, copy=True, order="K", *, blocking=False):
    if not isinstance(obj, ndarray) and hasattr(obj, "__cuda_array_interface__"):
        obj = _from_interface(obj.__cuda_array_interface__)
    if isinstance(obj, ndarray):
        if obj.device != Device():
            obj, copy = _copy_between_cards(obj), False
        return obj.astype(obj.dtype if dtype is None else dtype, order, copy=bool(copy))
    host = np.asarray(obj, dtype)
    host = host.astype(host.dtype.newbyteorder("="), copy=False)
    if order not in ("C", "F"):
        order = "F" if np.isfortran(host) else "C"
    result = upload(host, order)
    if blocking:
        current().queue().synchronize("blocking upload")
    return result


def asarray(a, dtype=None, order=None, *, blocking=False):
    return array(a, dtype, False, order, blocking=blocking)


def ascontiguousarray(a, dtype=None):
    if not isinstance(a, ndarray):
        raise TypeError(f"Argument 'a' has incorrect type (expected cupy.ndarray, got {type(a)})")
    result = a.astype(a.dtype if dtype is None else dtype, "C", copy=False)
    return result if result.ndim else result.reshape(1)


def asnumpy(a, stream=None, order="C", out=None, *, blocking=True):
    if isinstance(a, ndarray) or hasattr(a, "__cuda_array_interface__"):
        a = a if isinstance(a, ndarray) else asarray(a)
        return a.get(stream, order, out, blocking)
    return np.asarray(a, order=order)


@locked
def from_dlpack(array):
    device_type, device_id = array.__dlpack_device__()
    if device_type != DLPACK_CUDA:
        raise BufferError("CuPy cannot take an array that is not on a CUDA device")
    with Device(device_id):
        capsule = array.__dlpack__(stream=current().queue().handle)
    if not isinstance(capsule, DLPackCapsule):
        raise EmulatorError("from_dlpack needs a producer that forwards to a stand-in array")
    return capsule.array.view()


def _from_interface(interface):
    shape, dtype = interface["shape"], interface["typestr"]
    if 0 in shape:
        return empty(shape, dtype)
    pointer = pointer_at(interface["data"][0])
    if pointer is None:
        raise EmulatorError("__cuda_array_interface__ names memory that is on no emulated card")
    if interface.get("stream") is not None:
        card = current().card(pointer.device_id)
        card.queue_at(interface["stream"]).synchronize("__cuda_array_interface__")
    return ndarray(shape, dtype, pointer, interface.get("strides"))


def _copy_between_cards(source):
    with source.device:
        source_queue = current().queue()
    result, queue = empty_like(source), current().queue()
    queue.wait_for(source_queue, source_queue.submitted)
    submit(queue, lambda target, origin: target.store(origin.host), result._span, source._span)
    source_queue.wait_for(queue, queue.submitted)
    return result
