"""How often the host waits for the GPU outside the tree grower, and what else a fit asks of it."""

import pytest

from tests.cases import estimator, option_case, table
from tests.test_counters import later_rounds


@pytest.mark.parametrize(
    "option",
    ["absolute_error", "huber", "quantile", "exponential", "custom", "class metrics", "ndcg"],
)
def test_a_refit_a_function_or_a_metric_adds_one_wait_to_a_round(emulator, option):
    case = option_case(option, rows=300, num_leaves=3, max_bin=15, device="cuda")
    model = estimator(case.loss, **case.params)
    counters = later_rounds(
        emulator, lambda own: model.fit(case.X, case.y, callbacks=own, **case.row_info)
    )
    assert counters.synchronisations <= 2 * 2


def test_the_metrics_of_all_sets_share_a_wait(emulator):
    X, y = table("logistic", rows=300)
    model = estimator("logistic", eval_metric=["log_loss", "auc"], num_leaves=3, device="cuda")
    counters = later_rounds(
        emulator, lambda own: model.fit(X, y, eval_set=[(X, y)] * 3, callbacks=own)
    )
    assert counters.synchronisations <= 2 * 2
