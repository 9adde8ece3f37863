"""A model's arrays on a card, which stay there until the model is dropped."""

from collections.abc import Callable, Hashable
from typing import TypeVar

from gpuboost.backends.cuda import runtime
from gpuboost.caches import kept_with

Arrays = TypeVar("Arrays")


def resident(owner: object, key: Hashable, upload: Callable[[], Arrays]) -> Arrays:
    """What `upload` puts on the current card. It is called once for each owner, key and card."""
    cuda = runtime.import_cupy().cuda

    def upload_for_good() -> Arrays:
        # Outside every pool, since a pool keeps what is freed, and a session's pool dies with it.
        with cuda.using_allocator(None):
            arrays = upload()
        cuda.get_current_stream().synchronize()  # other streams will read them
        return arrays

    return kept_with(owner, (key, cuda.runtime.getDevice()), upload_for_good)
