"""Regularise neural networks, and see what each regularizer bought."""

from importlib import import_module
from typing import Any

# Names load on first use, so that `import leanfit` and `leanfit --help` load neither torch nor numba.
_HOMES = {
    "data.files": ["read_table"],
    "ensembles.ablation": ["ablate"],
    "ensembles.bagging": ["bag"],
    "ensembles.ledger": ["Ledger"],
    "ensembles.tuning": ["tune"],
    "errors": ["DataError", "LeanfitError", "MissingExtraError", "ModelFileError", "SettingError", "TrainingError"],
    "estimators.bags": ["BagClassifier", "BagRegressor"],
    "estimators.classifier": ["LeanClassifier"],
    "estimators.loading": ["load"],
    "estimators.multitask": ["LeanMultiTask"],
    "estimators.regressor": ["LeanRegressor"],
    "regularizers.augment": ["Augment", "Cutout", "LabelSmoothing", "Noise"],
    "regularizers.averaging": ["WeightAverage"],
    "regularizers.base": ["Regularizer"],
    "regularizers.colour": ["Colour"],
    "regularizers.geometry": ["Flip", "ResizedCrop", "Rotate", "Shift"],
    "regularizers.policy": ["picture_policy"],
    "estimators.pictures.classifier": ["LeanImageClassifier"],
    "regularizers.dropconnect": ["DropConnect"],
    "regularizers.dropout": ["Dropout"],
    "regularizers.mixing": ["CutMix", "Mixup", "Swap"],
    "regularizers.monte_carlo": ["monte_carlo"],
    "regularizers.multitask": ["MultiTaskLoss"],
    "regularizers.penalties": ["L1", "L2", "WeightDecay"],
    "regularizers.pruning": ["Prune", "prune"],
    "regularizers.recipe": ["Recipe"],
    "regularizers.sharing": ["SoftShare", "tie"],
    "regularizers.stochastic_depth": ["StochasticDepth"],
    "regularizers.stopping": ["EarlyStopping"],
    "regularizers.strengths": ["Ramp", "Range"],
    "regularizers.topk": ["TopK"],
    "regularizers.units": ["GroupLasso", "MaxNorm"],
    "sparse.files": ["load_sparse", "save_sparse"],
    "sparse.shrinking": ["shrink"],
    "sparse.speeding": ["speed_up"],
    "sparse.summaries": ["summary"],
    "training.fit": ["fit"],
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
__all__ = list(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'leanfit' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"leanfit.{_HOME_OF[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
