"""From the options of `leanfit train` to an estimator, and to the machines that it runs on."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import joblib

from leanfit.cli.inputs import TrainingFile
from leanfit.data.targets import looks_like_classes
from leanfit.errors import DataError, SettingError, import_extra
from leanfit.estimators.bags import BagClassifier, BagRegressor
from leanfit.estimators.base import TableEstimator
from leanfit.estimators.classifier import LeanClassifier
from leanfit.estimators.multitask import LeanMultiTask
from leanfit.estimators.pictures.classifier import LeanImageClassifier
from leanfit.estimators.regressor import LeanRegressor

_FOR_NETWORKS = ("effort", "sparsity", "noise", "mixup", "swap")


@dataclass(frozen=True)
class Wishes:
    """`parameters` go to the estimator. `tasks` has one kind for all the targets, or one for each."""

    parameters: dict[str, Any]
    tasks: list[str] = field(default_factory=list)
    members: list[str] = field(default_factory=list)
    ablate: bool = True
    cluster: str | None = None
    resume: bool = False


def _are_classes(file: TrainingFile, asked: list[str]) -> dict[str, bool]:
    targets, found = file.roles.targets, {}
    if len(asked) not in (0, 1, len(targets)):
        raise SettingError(f"Give --task once, or once for each of the {len(targets)} target(s).")
    for name, kind in zip(targets, (asked or [""]) * len(targets), strict=False):
        values = file.table.frame[name]
        if kind == "binary" and values.nunique() > 2:
            raise DataError(f"--task binary needs two classes, and {name!r} has {values.nunique():,} different values.")
        inferred = looks_like_classes(name, values)
        found[name] = kind != "regression" if kind else inferred
    return found


def choose_estimator(file: TrainingFile, wishes: Wishes) -> TableEstimator:
    parameters = wishes.parameters | {"categorical": file.roles.categorical}
    are_classes = _are_classes(file, wishes.tasks)
    if not any(are_classes.values()) and parameters.keys() & {"positive", "threshold"}:
        raise SettingError(f"--positive and --threshold need two classes, and {file.roles.targets[0]!r} is a number.")
    kind: Any = LeanClassifier if all(are_classes.values()) else LeanRegressor
    if len(set(are_classes.values())) > 1:
        kind = LeanMultiTask
        parameters["tasks"] = {name: "classification" if own else "regression" for name, own in are_classes.items()}
    if not wishes.members:
        if "combine" in parameters:
            raise SettingError("--combine needs --members.")
        return kind(**parameters)
    if len(are_classes) > 1:
        raise SettingError("--members takes one --target.")
    import_extra("skops.io", "bags")  # Saving would need it, after all the training.
    net = {name: parameters.pop(name) for name in _FOR_NETWORKS if name in parameters}
    if net and "net" not in wishes.members:
        raise SettingError("--effort, --sparsity and --augment are for networks, and --members has no net.")
    members = [kind(**net) if name == "net" and net else name for name in wishes.members]
    kind = BagClassifier if kind is LeanClassifier else BagRegressor
    return kind(members, **{"cv": 5, "combine": "greedy"} | parameters)


def for_pictures(wishes: Wishes) -> LeanImageClassifier:
    parameters = dict(wishes.parameters)
    if parameters.get("mixup") == "auto":
        parameters["mixup"] = 0.2
    if parameters.pop("cv", None):
        raise SettingError("--bootstrap is for tables. For a bag of networks, give --effort thorough.")
    if strangers := sorted(parameters.keys() & {"noise", "swap"}):
        raise SettingError(f"--augment {strangers[0]} is for tables. Pictures are augmented by default.")
    if wishes.members:
        import_extra("skops.io", "bags")
    elif "combine" in parameters:
        raise SettingError("--combine needs --members.")
    return LeanImageClassifier(**parameters, members=wishes.members or None)


@contextmanager
def on_cluster(address: str | None) -> Iterator[None]:
    """Within the block, groups of members go to the Dask scheduler at `address`, or to Ray for ray://..."""
    if address is None:
        yield
    elif address.startswith("ray://"):
        ray = import_extra("ray", "ray")
        with ray.init(address):
            import_extra("ray.util.joblib", "ray").register_ray()
            with joblib.parallel_config(backend="ray", n_jobs=-1):
                yield
    else:
        try:
            client = import_extra("distributed", "cluster").Client(address, timeout=10)
        except (OSError, ValueError) as error:
            raise SettingError(f"Cannot reach a Dask scheduler at {address}: {error}") from error
        with client, joblib.parallel_config(backend="dask", n_jobs=-1):
            yield
