from dataclasses import dataclass
from typing import Any
from leanfit.regularizers.base import Regularizer


@dataclass(frozen=True, repr=False)
class Augment(Regularizer):
    function: Any
