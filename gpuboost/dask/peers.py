"""Sums and gathers over Dask's connections, by recursive doubling.

The workers are the corners of a hypercube. Each one beyond the largest power of two hands its part
to a corner first, and gets the result from it. A large array is halved at each step on the way in
and doubled on the way out, so a worker sends at most three times its size, however many there are.
"""

import asyncio
import pickle
from collections import defaultdict
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import numpy as np
from distributed.protocol import to_serialize

from gpuboost.dask.packing import Packer, add_packed
from gpuboost.dask.seat import Seat

Item = TypeVar("Item")

_HALVED_BYTES = 2**15  # below it, a step costs more than its bytes
_FRAMED_BYTES = 2**16  # a frame of its own saves copies, but takes time to describe


class DaskPeers:
    """Implements `Peers` for arrays on the host."""

    def __init__(self, seat: Seat) -> None:
        self.rank, self.size, self._seat = seat.rank, len(seat.addresses), seat
        self._corner_count = 1 << self.size.bit_length() - 1
        self._call = ""
        self._packers: defaultdict[int, Packer] = defaultdict(Packer)

    def sum(self, array: np.ndarray) -> None:
        if self.size > 1:
            self._run(f"a sum of {array.size} {array.dtype.str}", self._sum, array.reshape(-1))

    def gather(self, item: Item) -> list[Item]:
        if self.size == 1:
            return [item]
        items = {self.rank: pickle.dumps(item, pickle.HIGHEST_PROTOCOL)}
        self._run("a gather", self._gather, items)
        return [pickle.loads(items[rank]) for rank in range(self.size)]

    def _run(self, call: str, work: Callable[[Any], Coroutine], subject: Any) -> None:
        self._call = call
        self._seat.run(work(subject))

    async def _sum(self, values: np.ndarray) -> None:
        twin = self.rank ^ self._corner_count
        if self.rank > twin:
            await self._swap(twin, values, values, adds=False)
            return
        if twin < self.size:
            add_packed(values, await self._receive(twin))
        await self._sum_in_cube(values, self._corner_count // 2)
        if twin < self.size:
            await self._send(twin, *self._packers[twin].pack(values))

    async def _sum_in_cube(self, values: np.ndarray, distance: int) -> None:
        if distance == 0:
            return
        other, middle = self.rank ^ distance, len(values) // 2
        if distance == 1 or values.nbytes < _HALVED_BYTES:
            await self._swap(other, values, values, adds=True)
            await self._sum_in_cube(values, distance // 2)
            return
        halves = values[:middle], values[middle:]
        own, theirs = halves if self.rank < other else halves[::-1]
        await self._swap(other, theirs, own, adds=True)
        await self._sum_in_cube(own, distance // 2)
        await self._swap(other, own, theirs, adds=False)

    async def _gather(self, items: dict[int, bytes]) -> None:
        twin = self.rank ^ self._corner_count
        if self.rank > twin:
            others = [twin]
        else:
            others = [self.rank ^ 1 << bit for bit in range(self._corner_count.bit_length() - 1)]
        has_helper = self.rank < twin < self.size
        if has_helper:
            items |= pickle.loads(*await self._receive(twin))
        for other in others:
            items |= pickle.loads(*await self._trade(other, pickle.dumps(items)))
        if has_helper:
            await self._send(twin, pickle.dumps(items))

    async def _swap(self, other: int, sent: np.ndarray, into: np.ndarray, *, adds: bool) -> None:
        received = await self._trade(other, *self._packers[other].pack(sent))
        if not adds:
            into.fill(0)
        add_packed(into, received)

    async def _trade(self, other: int, *parts: bytes | memoryview) -> list[Any]:
        """Reads while it writes. Both sides write, and over UCX a write waits for its reader."""
        await self._seat.link(other)
        reply = asyncio.create_task(self._receive(other))
        try:
            await self._send(other, *parts)
            return await reply
        finally:
            reply.cancel()

    async def _send(self, other: int, *parts: bytes | memoryview) -> None:
        link = await self._seat.link(other)
        framed = (
            to_serialize(memoryview(own)) if len(own) >= _FRAMED_BYTES else bytes(own)
            for own in parts
        )
        await link.write([self._call, *framed])  # in one process, Dask unwraps no tuple

    async def _receive(self, other: int) -> list[Any]:
        link = await self._seat.link(other)
        call, *parts = await link.read()
        if call != self._call:
            raise RuntimeError(f"The workers are out of step: {self._call} met {call}.")
        return parts
