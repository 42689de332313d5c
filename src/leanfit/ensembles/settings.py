"""One setting of a table network: its strengths, as a recipe of the parts that users import."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from leanfit.regularizers.augment import Noise
from leanfit.regularizers.averaging import WeightAverage
from leanfit.regularizers.base import Regularizer
from leanfit.regularizers.dropout import Dropout
from leanfit.regularizers.mixing import Mixup, Swap
from leanfit.regularizers.penalties import L1, L2, WeightDecay
from leanfit.regularizers.pruning import Prune
from leanfit.regularizers.recipe import Recipe
from leanfit.regularizers.stopping import EarlyStopping

# The fields of a setting that regularise, with their names in the ledger.
REGULARIZERS = {
    "weight_decay": "weight decay",
    "dropout": "dropout",
    "input_dropout": "input dropout",
    "l1": "L1",
    "l2": "L2",
    "sparsity": "pruning",
    "noise": "noise",
    "mixup": "mixup",
    "swap": "swapping values",
    "auxiliary_weight": "auxiliary targets",
    "unlabeled_weight": "unlabelled rows",
    "weight_average": "weight averaging",
    "early_stopping": "early stopping",
}


@dataclass(frozen=True)
class Setting:
    """`l1` acts on the input scale, so it removes inputs. `bin_scale` is where that scale starts on the bins."""

    learning_rate: float = 0.025
    bin_scale: float = 0.3
    sharpness: float = 1.0
    weight_decay: float = 0.0
    dropout: float = 0.0
    input_dropout: float = 0.0
    l1: float = 0.0
    l2: float = 0.0
    sparsity: float = 0.0
    noise: float = 0.0
    mixup: float = 0.0
    swap: float = 0.0
    auxiliary_weight: float = 0.0
    unlabeled_weight: float = 0.0
    only_task: int | None = None
    weight_average: float = 0.0
    early_stopping: bool = False
    patience: float = math.inf

    @property
    def augmentation(self) -> tuple[float, float, float]:
        """A population shares its batch, so only settings that agree on this can train together."""
        return self.noise, self.mixup, self.swap

    def without(self, *names: str) -> Self:
        off: dict[str, Any] = dict.fromkeys(names, 0)
        return replace(self, **off)

    def recipe(self, used: frozenset[str], columns: Sequence[int]) -> Recipe:
        """`used` names the strengths that some member of the population has, since even a part at zero costs time."""
        patience = self.patience if self.early_stopping else math.inf
        parts: dict[str, Regularizer] = {
            "weight_decay": WeightDecay(self.weight_decay),
            "dropout input_dropout": Dropout(self.dropout, self.input_dropout),
            "l1": L1(self.l1, on="scale"),
            "l2": L2(self.l2),
            # Early, since only weights that have reached the target can be kept, and noisy tables peak soon.
            "sparsity": Prune(self.sparsity, until=0.35, updates=10),
            "swap": Swap(self.swap, columns),
            "mixup": Mixup(self.mixup),
            "noise": Noise(self.noise),
            "weight_average": WeightAverage(self.weight_average),
            "early_stopping": EarlyStopping(patience, keep_best=self.early_stopping),
        }
        return Recipe(*[part for names, part in parts.items() if used & set(names.split())])
