"""The models that a bag's members can be given by name."""

from typing import Any

from leanfit.errors import SettingError, did_you_mean
from leanfit.estimators.classifier import LeanClassifier
from leanfit.estimators.regressor import LeanRegressor

NAMES = ("net", "linear", "svm", "tree", "boosting", "forest")


def named_member(name: str, is_class: bool) -> Any:
    """None stands for leanfit's own linear member."""
    from sklearn import ensemble, svm, tree

    if name not in NAMES:
        raise SettingError(f"There is no member {name!r}.{did_you_mean(name, NAMES)} Choose from {', '.join(NAMES)}.")
    # Its own early stopping would validate on copies of its training rows, and fails on a class with one row.
    boosting = {
        "learning_rate": 0.05,
        "max_iter": 200,
        "max_features": 0.4,
        "l2_regularization": 3.0,
        "early_stopping": False,
    }
    forest = {"max_features": 0.4, "max_leaf_nodes": 4000}
    kinds: dict[str, tuple[Any, Any, Any]] = {
        "net": (LeanClassifier, LeanRegressor, {}),
        "linear": (type(None), type(None), {}),
        "svm": (svm.SVC, svm.SVR, {"C": 3}),
        "tree": (tree.DecisionTreeClassifier, tree.DecisionTreeRegressor, {}),
        "boosting": (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor, boosting),
        "forest": (ensemble.ExtraTreesClassifier, ensemble.ExtraTreesRegressor, forest),
    }
    classifier, regressor, options = kinds[name]
    return (classifier if is_class else regressor)(**options)
