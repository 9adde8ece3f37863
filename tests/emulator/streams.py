"""Streams, events and graphs."""

import time

from .errors import EmulatorError
from .machine import Queue, Work, current, locked


class Stream:
    null = None

    def __init__(self, null=False, non_blocking=False):
        self._queue = None
        self.ptr, self.device_id = 0, -1
        if not null:
            self._create_queue(non_blocking)

    @locked
    def _create_queue(self, non_blocking):
        card = current().activate()
        self._queue = Queue(card, non_blocking)
        self.ptr, self.device_id = self._queue.handle, card.id

    def __enter__(self):
        outer = current().card().id, get_current_stream()
        self.use()
        current().thread.outer_streams.append(outer)
        return self

    def __exit__(self, *exception):
        thread = current().thread
        device_id, stream = thread.outer_streams.pop()
        thread.streams[device_id] = stream

    def use(self):
        card = current().card()
        if self._queue:
            card.require_own(self._queue.card, "the stream")
        current().thread.streams[card.id] = self
        return self

    def _own_queue(self):
        return self._queue or current().queue(self)

    @locked
    def synchronize(self):
        self._own_queue().synchronize("Stream.synchronize")

    def record(self, event=None):
        event = event or Event(disable_timing=True)
        event.record(self)
        return event

    @locked
    def wait_event(self, event):
        queue = self._own_queue()
        queue.refuse_in_capture("waiting for an event")
        if event._queue:
            queue.wait_for(event._queue, event._position)

    @locked
    def begin_capture(self, mode=None):
        if self._queue is None:
            raise EmulatorError("the default stream cannot be captured")
        self._queue.refuse_in_capture("begin_capture")
        self._queue.captured = []

    @locked
    def end_capture(self):
        if not self.is_capturing():
            raise EmulatorError("end_capture on a stream that is not capturing")
        captured, self._queue.captured = self._queue.captured, None
        return Graph(self._queue.card, captured)

    def is_capturing(self):
        return self._queue is not None and self._queue.captured is not None


Stream.null = Stream(null=True)


def get_current_stream(device_id=-1):
    machine = current()
    card = machine.card(None if device_id == -1 else device_id)
    return machine.thread.streams.get(card.id, Stream.null)


class Event:
    def __init__(self, block=False, disable_timing=False):
        self._card = current().activate()
        self._timed = not disable_timing
        self._queue = None
        self._position = 0
        self._seconds = None

    @locked
    def record(self, stream=None):
        queue = (stream or get_current_stream())._own_queue()
        queue.card.require_own(self._card, "the event")
        queue.refuse_in_capture("recording an event")
        queue.submit(Work(self._note_time))
        self._queue, self._position = queue, queue.submitted

    def _note_time(self):
        self._seconds = time.perf_counter()

    @locked
    def synchronize(self):
        current().queue().refuse_in_capture("Event.synchronize")
        self._card.count_synchronisation("Event.synchronize")
        if self._queue:
            self._queue.run_until(self._position)


@locked
def get_elapsed_time(start_event, end_event):
    for event in (start_event, end_event):
        if not event._timed:
            raise EmulatorError("get_elapsed_time on an event made with disable_timing")
        if not (event._queue and event._queue.has_run(event._position)):
            raise EmulatorError("get_elapsed_time on an event that nothing has waited for")
    return 1000 * (end_event._seconds - start_event._seconds)


class Graph:
    def __init__(self, card, captured):
        self._card = card
        self._captured = captured

    @locked
    def launch(self, stream=None):
        queue = (stream or get_current_stream())._own_queue()
        queue.card.require_own(self._card, "the graph")
        queue.refuse_in_capture("launching a graph")
        for work in self._captured:
            if any(allocation.freed for allocation in work.allocations):
                user = work.kernel_name or "an array operation"
                raise EmulatorError(f"{user} in the graph uses memory that has been freed")
        current().counters.graph_launches += 1
        for work in self._captured:
            queue.submit(work)
