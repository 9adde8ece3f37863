"""Records launches as CUDA graphs."""

from collections.abc import Callable
from functools import partial

from gpuboost.backends.cuda import runtime

Step = Callable[[], None]


class Recorder:
    def __init__(self, uses_graphs: bool) -> None:
        self._uses_graphs = uses_graphs
        self._parts: list[Step] | None = None

    def capture(self, steps: Step) -> Step:
        """Returns a callable with the effect of `steps`."""
        if not self._uses_graphs:
            return steps
        parts: list[Step] = []
        stream = runtime.import_cupy().cuda.get_current_stream()
        stream.begin_capture()
        try:
            self._parts = parts
            steps()
        finally:
            self._parts = None
            # Directly: Ctrl-C on the way into a function of ours would leave the capture open.
            last = stream.end_capture()
        parts.append(partial(last.launch, stream))
        return parts[0] if len(parts) == 1 else partial(_run, parts)

    def between_graphs(self, step: Step) -> None:
        """Runs `step`, or during a capture has each replay run it anew at this point.

        That is for NCCL: it cannot abort while a graph that holds one of its calls is alive, and a
        graph would fix the call's size.
        """
        if self._parts is None:
            step()
            return
        stream = runtime.import_cupy().cuda.get_current_stream()
        self._parts += [partial(stream.end_capture().launch, stream), step]
        stream.begin_capture()


def _run(parts: list[Step]) -> None:
    for part in parts:
        part()
