"""The tasks that `train` offers, and the parameters of each."""

from gpuboost.params import ClassifierParams, Params, RankerParams, RegressorParams

CLASSIFICATION = "classification"
REGRESSION = "regression"
RANKING = "ranking"
TASK_PARAMS: dict[str, type[Params]] = {
    CLASSIFICATION: ClassifierParams,
    REGRESSION: RegressorParams,
    RANKING: RankerParams,
}
