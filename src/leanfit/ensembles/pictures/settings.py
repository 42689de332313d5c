"""One setting of the convolutional network: its strengths, as a recipe of the parts that users import."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from torch import nn

from leanfit.regularizers.augment import Augment, Cutout, LabelSmoothing
from leanfit.regularizers.base import Regularizer
from leanfit.regularizers.dropout import Dropout
from leanfit.regularizers.geometry import Flip
from leanfit.regularizers.mixing import CutMix, Mixup
from leanfit.regularizers.penalties import WeightDecay
from leanfit.regularizers.policy import picture_policy
from leanfit.regularizers.pruning import Prune
from leanfit.regularizers.recipe import Recipe
from leanfit.regularizers.stopping import EarlyStopping
from leanfit.regularizers.strengths import Strength

# The fields of a setting that regularise, with their names in the ledger.
REGULARIZERS = {
    "flip": "flips",
    "augment": "augmentation",
    "cutout": "cutout",
    "cutmix": "CutMix",
    "mixup": "mixup",
    "label_smoothing": "label smoothing",
    "weight_decay": "weight decay",
    "dropout": "dropout",
    "sparsity": "pruning",
    "early_stopping": "early stopping",
}
BATCH_SIZE, _SMALL_AREA = 128, 40 * 40
_MANY_EPOCHS = 55  # CutMix helps only a training that is long enough to learn its pictures by heart.
_PASSES_PER_ROOT_PICTURE = {"fast": 700, "default": 2800, "thorough": 5600}


def _as_floats(batch: Any) -> Any:
    return batch[0].float(), batch[1]


@dataclass(frozen=True)
class ConvSetting:
    steps: int
    learning_rate: float = 0.05
    flip: bool = False
    augment: float = 0.0
    cutout: float = 0.0
    cutmix: float = 0.0
    mixup: float = 0.0
    label_smoothing: float = 0.0
    weight_decay: float = 0.0
    dropout: float = 0.0
    sparsity: float = 0.0
    early_stopping: bool = False
    tolerance: Strength = 0.0

    @classmethod
    def usual(cls, n_pictures: int, shape: Sequence[int], effort: str, epochs: int | None) -> Self:
        """The more often training sees each picture, the more it must be held back."""
        passes = max(_PASSES_PER_ROOT_PICTURE[effort] * min(math.sqrt(n_pictures), n_pictures / 28), 2 * n_pictures)
        passes = passes if epochs is None else epochs * n_pictures
        repeats = min(max(math.log2(passes / n_pictures / 3) / 4, 0.1), 1.0)  # From 4 epochs to 48.
        mixes = passes > _MANY_EPOCHS * n_pictures
        is_glyph = shape[2] == 1 and shape[0] * shape[1] <= _SMALL_AREA  # Those come centred, so they vary less.
        return cls(
            math.ceil(passes / batch_size(n_pictures)),
            augment=repeats / (1 + is_glyph),
            cutmix=float(mixes),
            label_smoothing=0.0 if mixes else 0.1 + 0.1 * repeats,  # CutMix softens the labels already.
            weight_decay=0.3 * repeats**2,
            early_stopping=True,
        )

    @property
    def usual_power(self) -> float:
        """Soft labels make a network unsure of itself, so calibration starts from a sharpening."""
        return 1 + 2 * self.label_smoothing + 0.3 * min(self.cutmix + self.mixup, 1)

    def without(self, *names: str) -> Self:
        off: dict[str, Any] = dict.fromkeys(names, 0)
        return replace(self, **off)

    def augmentation(self, n_classes: int, shape: Sequence[int]) -> Recipe:
        """The parts that change the pictures."""
        parts: dict[str, Regularizer] = {
            "flip": Flip(),
            "augment": picture_policy(self.augment, small=shape[0] * shape[1] <= _SMALL_AREA),
            "cutout": Cutout(self.cutout),
            "cutmix": CutMix(self.cutmix, n_classes=n_classes),
            "mixup": Recipe(Augment(_as_floats), Mixup(self.mixup, n_classes=n_classes)),
        }
        return Recipe(*[part for name, part in parts.items() if getattr(self, name)])

    def recipe(self, n_classes: int, shape: Sequence[int]) -> Recipe:
        parts: dict[str, Regularizer] = {
            "label_smoothing": LabelSmoothing(self.label_smoothing, n_classes=n_classes),
            "weight_decay": WeightDecay(self.weight_decay),
            "dropout": Dropout({nn.Linear: self.dropout}),
            "sparsity": Prune(self.sparsity),
            # It never cuts the schedule short, since most of the gain comes as the rate falls.
            "early_stopping": EarlyStopping(math.inf, tolerance=self.tolerance),
        }
        return Recipe(
            self.augmentation(n_classes, shape), *[part for name, part in parts.items() if getattr(self, name)]
        )


def batch_size(n_pictures: int) -> int:
    """Few pictures come in smaller batches, which gives them more steps."""
    return min(BATCH_SIZE, max(n_pictures // 8, 32), n_pictures)
