"""`cupy.cuda.Device`, and the functions of `cupy.cuda.runtime` and `cupy.cuda.driver`."""

import operator

from .errors import CUDADriverError
from .machine import KIB, current, locked

CUDA_VERSION = 13000
_FIRST_CONTEXT = 0x1000
_INVALID_CONTEXT = 201


class Device:
    def __init__(self, device=None):
        self.id = getDevice() if device is None else int(device)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and other.id == self.id

    def __hash__(self):
        return self.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"

    def __enter__(self):
        outer = getDevice()
        self.use()
        current().thread.outer_devices.append(outer)
        return self

    def __exit__(self, *exception):
        setDevice(current().thread.outer_devices.pop())

    def use(self):
        setDevice(self.id)
        return self

    def synchronize(self):
        with self:
            deviceSynchronize()

    @property
    def compute_capability(self):
        return "{major}{minor}".format(**getDeviceProperties(self.id))

    @property
    def mem_info(self):
        with self:
            return memGetInfo()

    @property
    def attributes(self):
        profile = current().card(self.id).machine.profile
        return {
            "MultiProcessorCount": profile.multiprocessors,
            "MaxSharedMemoryPerBlock": 48 * KIB,
            "MaxSharedMemoryPerBlockOptin": profile.shared_bytes_per_block,
            "MaxSharedMemoryPerMultiprocessor": profile.shared_bytes_per_multiprocessor,
            "MaxThreadsPerBlock": 1024,
            "MaxThreadsPerMultiProcessor": profile.threads_per_multiprocessor,
            "MemoryClockRate": profile.memory_clock_khz,
            "GlobalMemoryBusWidth": profile.memory_bus_bits,
        }


def getDeviceCount():
    return len(current().card().machine.devices)


def getDevice():
    return current().card().id


def setDevice(device):
    current().activate(operator.index(device))


def getDeviceProperties(device):
    card = current().card(device)
    profile = card.machine.profile
    return {
        "name": profile.name.encode(),
        "uuid": card.uuid,
        "pciBusID": card.id,
        "major": profile.compute_capability[0],
        "minor": profile.compute_capability[1],
        "totalGlobalMem": card.memory_bytes,
        "multiProcessorCount": profile.multiprocessors,
        "maxThreadsPerMultiProcessor": profile.threads_per_multiprocessor,
        "sharedMemPerBlockOptin": profile.shared_bytes_per_block,
        "sharedMemPerMultiprocessor": profile.shared_bytes_per_multiprocessor,
        "memoryBusWidth": profile.memory_bus_bits,
    }


@locked
def deviceSynchronize():
    card = current().activate()
    for queue in card.queues:
        queue.refuse_in_capture("Device.synchronize")
    card.synchronize("Device.synchronize")


def memGetInfo():
    card = current().activate()
    return card.memory_bytes - card.held_bytes, card.memory_bytes


def driverGetVersion():
    return CUDA_VERSION


def runtimeGetVersion():
    return CUDA_VERSION


def ctxGetCurrent():
    thread = current().thread
    return _FIRST_CONTEXT + thread.device_id if thread.has_context else 0


def ctxSetCurrent(ctx):
    machine = current()
    contexts = {_FIRST_CONTEXT + card.id: card.id for card in machine.devices if card.has_context}
    if ctx and ctx not in contexts:
        raise CUDADriverError(_INVALID_CONTEXT)
    machine.thread.device_id = contexts.get(ctx, 0)
    machine.thread.has_context = bool(ctx)


def occupancyMaxActiveBlocksPerMultiprocessor(func, blockSize, dynamicSMemSize):
    """By threads and dynamic shared memory. Only the real compiler knows the registers."""
    profile = current().profile
    by_memory = profile.shared_bytes_per_multiprocessor // max(dynamicSMemSize, 1)
    return min(profile.threads_per_multiprocessor // blockSize, by_memory)
