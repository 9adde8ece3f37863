"""A cluster of threads in which each has a card of its own, and sums through NCCL."""

from sklearn.base import clone

from tests.support import NcclPeers
from tests.threads import fit_own_rows, on_threads


def on_cards(size, work):
    """`work(peers)` on each. As on Dask, the first error aborts the others' sums."""
    everyone, errors = [], []

    def run(host):
        everyone.append(peers := NcclPeers(host, host.rank))
        try:
            with peers:
                try:
                    return work(peers)
                except Exception as error:
                    errors.append(error)
                    for own in everyone:
                        own.abort()
                    raise
        except Exception as error:
            raise (errors[0] if errors else error) from None

    return on_threads(size, run)


def fit_on_cards(model, X, y, *, size, **arguments):
    """The fitted estimator of each worker."""

    def work(peers):
        own = clone(model).set_params(device=f"cuda:{peers.rank}")
        return fit_own_rows(peers, own, X, y, **arguments)

    return on_cards(size, work)
