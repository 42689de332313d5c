"""What a report says, as plain data. Importing this loads neither Matplotlib nor Jinja2."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Gain:
    """What one regularizer bought: the loss without it minus the loss with all, so positive means it helped.

    `low` and `high` bound the paired 95% interval. `used` is false if the search chose a strength of zero,
    which leaves nothing to measure.
    """

    regularizer: str
    loss_without: float
    gain: float
    low: float
    high: float
    used: bool = True


@dataclass(frozen=True)
class Curve:
    """The losses at each validation, and the step whose weights were kept."""

    steps: Sequence[int]
    training: Sequence[float]
    validation: Sequence[float]
    kept_step: int | None = None


@dataclass(frozen=True)
class LedgerContent:
    """The loss with every regularizer, with none (`total`) and with each left out (`gains`).

    `method` says in a sentence or two which rows scored it. A variant that diverged has a loss of inf or NaN.
    """

    loss_name: str
    loss_with_all: float
    total: Gain
    gains: Sequence[Gain]
    n_rows: int
    method: str
    regularised: Curve | None
    unregularised: Curve | None
    constant_loss: float | None = None


@dataclass(frozen=True)
class Scores:
    """Metrics on unseen rows, for the model and two baselines. The first key is the loss."""

    model: Mapping[str, float]
    linear: Mapping[str, float]
    constant: Mapping[str, float]
    n_rows: int
    method: str


@dataclass(frozen=True)
class ClassPredictions:
    """A classifier's answers on unseen rows. `truth`, `predicted` and `positive` index `classes`."""

    classes: Sequence[str]
    truth: np.ndarray  # (rows,)
    predicted: np.ndarray  # (rows,)
    probabilities: np.ndarray  # (rows, classes)
    positive: int | None
    threshold: float | None


@dataclass(frozen=True)
class NumberPredictions:
    """A regressor's answers on unseen rows, each with a name such as "line 57"."""

    truth: np.ndarray  # (rows,)
    predicted: np.ndarray  # (rows,)
    row_names: Sequence[str]


@dataclass(frozen=True)
class ColumnInfo:
    """How a column was read, and how much the loss on unseen rows rises when it is shuffled."""

    name: str
    reading: str
    importance: float | None


@dataclass(frozen=True)
class BagPart:
    """One setting in the final blend, or the linear member."""

    name: str
    share: float
    strengths: Mapping[str, float | str]


@dataclass(frozen=True)
class Gallery:
    """`pictures` are PNG files' bytes, each with its caption."""

    title: str
    about: str
    pictures: Sequence[tuple[bytes, str]]


@dataclass(frozen=True)
class Report:
    """Everything on the page. Any section may be absent."""

    title: str
    scores: Scores | None = None
    ledger: LedgerContent | None = None
    predictions: ClassPredictions | NumberPredictions | None = None
    columns: Sequence[ColumnInfo] = ()
    bag: Sequence[BagPart] = ()
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()
    galleries: Sequence[Gallery] = ()
    unit: str = "rows"
    targets: Sequence["Report"] = ()  # With several: each one's name, scores and predictions.
