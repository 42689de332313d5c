"""The parameters of `LeanImageClassifier`, and the reader and the learner that they describe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any, Literal

from sklearn.base import BaseEstimator

from leanfit.data.pictures.finding import Listing
from leanfit.data.pictures.framing import LARGEST_SIDE, SMALLEST_SIDE, Framing
from leanfit.ensembles.efforts import Options
from leanfit.errors import SettingError, check_count
from leanfit.estimators.bags import BagClassifier
from leanfit.estimators.base import TableEstimator
from leanfit.estimators.pictures.gathering import Gathered, gather_parts
from leanfit.estimators.pictures.learners import ConvLearner, FeatureLearner
from leanfit.estimators.pictures.reader import PictureReader
from leanfit.networks.backbone import Backbone
from leanfit.regularizers.geometry import views
from leanfit.report.progress import Progress

Auto = Literal["auto"]
# Each strength of the network that is trained from scratch, and the most that it may be.
_STRENGTHS = {
    "augment": 2, "cutout": 1, "cutmix": 100, "mixup": 100, "label_smoothing": 0.99, "weight_decay": 10,
    "dropout": 0.99, "sparsity": 0.999, "learning_rate": 1e6,
}  # fmt: skip
_FOR_A_HEAD = ("weight_decay", "dropout", "mixup", "sparsity", "learning_rate")
_SHARED = (
    "metric",
    "class_weight",
    "threshold",
    "positive",
    "time_limit",
    "device",
    "precision",
    "random_state",
    "verbose",
)


@dataclass(repr=False, eq=False, kw_only=True)
class PictureParameters(BaseEstimator):
    """A strength is "auto" to follow the number of pictures, or a number; 0 turns it off.

    `metric`, `class_weight`, `threshold`, `positive`, `time_limit`, `device`, `precision`, `random_state` and
    `verbose` are as for `LeanClassifier`.

    Args:
        backbone: A name on the Hugging Face Hub, such as "facebook/dinov2-small", or a folder. Its features are
            computed once. None trains a network from scratch.
        size: About how many pixels a side the pictures are given. By default their own, up to 64, or the backbone's.
        effort: "fast", "default" or "thorough".
        views: Predict from the mean over this many slightly shifted views, mirrored too if flips were kept.
        members: Unlike models to bag, as for `BagClassifier`, such as ["net", "svm", "tree"]. From scratch, "net"
            sees the pictures and the others see 8 × 8 thumbnails.
        combine: With `members`: "mean", "vote", "greedy" or "selector".
        weight_decay: Decoupled decay of the weights.
        dropout: The drop probability before the last layer.
        mixup: Mixup's α.
        sparsity: The share of the network's or the heads' weights to prune.
        learning_rate: Muon's rate.
        early_stopping: Whether to keep the best weights.
        n_members: From scratch, how many networks to bag. By default 3 for under 10,000 pictures, and else 1.
        epochs: From scratch. By default the fewer the pictures, the more.
        flip: From scratch. "auto" keeps flips where they help on held-out pictures.
        augment: From scratch, the strength of `picture_policy`.
        cutout: From scratch, `Cutout`'s size.
        cutmix: From scratch, CutMix's α.
        label_smoothing: From scratch, its amount.
    """

    backbone: str | Path | None = None
    size: int | None = None
    effort: Literal["fast", "default", "thorough"] = "default"
    views: int = 1
    members: Sequence[Any] | None = None
    combine: str = "greedy"
    weight_decay: float | Auto = "auto"
    dropout: float | Auto = "auto"
    mixup: float = 0.0
    sparsity: float = 0.0
    learning_rate: float | Auto = "auto"
    early_stopping: bool = True
    n_members: int | None = None
    epochs: int | None = None
    flip: bool | Auto = "auto"
    augment: float | Auto = "auto"
    cutout: float | Auto = "auto"
    cutmix: float | Auto = "auto"
    label_smoothing: float | Auto = "auto"
    metric: str | None = None
    class_weight: Mapping[Any, float] | str | None = None
    threshold: float | str | Mapping[str, float] = 0.5
    positive: Any = None
    time_limit: float | None = None
    device: str = "auto"
    precision: Literal["auto", "float32"] = "auto"
    random_state: Any = None
    verbose: bool = False

    def _strengths(self) -> dict[str, Any]:
        given = {name: getattr(self, name) or 0.0 for name in _STRENGTHS if getattr(self, name) != "auto"}
        for name, value in given.items():
            if not isinstance(value, Real) or not (name == "learning_rate") * 1e-12 <= float(value) <= _STRENGTHS[name]:
                raise SettingError(f"{name} must be 'auto' or a number from 0 to {_STRENGTHS[name]:g}; got {value!r}.")
        if self.flip not in ("auto", True, False):
            raise SettingError(f"flip must be 'auto', True or False; got {self.flip!r}.")
        return given | ({} if self.flip == "auto" else {"flip": bool(self.flip)})

    def learner(self, shape: tuple[int, int, int]) -> TableEstimator:
        """The estimator that these parameters describe, for pictures of this shape once they are read."""
        shared, strengths = {name: getattr(self, name) for name in _SHARED}, self._strengths()
        for name in ("views", "size", "n_members", "epochs"):
            if getattr(self, name) is not None or name == "views":
                check_count(name, getattr(self, name))
        if not SMALLEST_SIDE <= (self.size or SMALLEST_SIDE) <= LARGEST_SIDE:
            raise SettingError(f"size must be from {SMALLEST_SIDE} to {LARGEST_SIDE:,} pixels; got {self.size}.")
        views(self.views, shape[:2], False)
        Options(self.effort, {})
        net: TableEstimator
        if self.backbone is None:
            strengths["early_stopping"] = bool(self.early_stopping)
            net = ConvLearner(
                shape=shape, effort=self.effort, epochs=self.epochs, views=self.views, strengths=strengths,
                n_networks=self.n_members, **shared,
            )  # fmt: skip
        else:
            asked = strengths | {"n_members": self.n_members, "epochs": self.epochs}
            if unused := [name for name, value in asked.items() if value and name not in _FOR_A_HEAD]:
                raise SettingError(
                    f"{unused[0]} is for training from scratch. A backbone's features are computed once."
                )
            own = {name: value for name, value in strengths.items() if name in _FOR_A_HEAD}
            net = FeatureLearner(effort=self.effort, early_stopping=self.early_stopping, **own, **shared)
        if self.members is None:
            return net
        given = self.members if isinstance(self.members, list | tuple) else [self.members]
        members = [net if isinstance(own, str) and own == "net" else own for own in given]
        return BagClassifier(members, combine=self.combine, cv=3 if self.backbone is None else 5, **shared)

    def gather(
        self, parts: dict[str, Listing], progress: Progress, sample_weight: Any = None, groups: Any = None
    ) -> Gathered:
        """Read labelled pictures, once the parameters have been found sound."""
        learner, items = self.learner((SMALLEST_SIDE, SMALLEST_SIDE, 3)), parts["train"].items
        machine, backbone = learner._machine(), None if self.backbone is None else Backbone.fetch(self.backbone)
        framing = Framing.fit(items, self.size)
        if backbone is not None:
            framing = replace(framing, height=self.size or backbone.side, width=self.size or backbone.side, channels=3)
        reader = PictureReader(framing, backbone, self.views if backbone else 1)
        return gather_parts(parts, lambda own: reader.read(own, machine, progress), sample_weight, groups)
