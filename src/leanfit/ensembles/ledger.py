"""The ledger: what each regularizer bought, with a paired 95% interval."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from leanfit.report.content import Gain, LedgerContent, Report
from leanfit.report.verdict import effect, format_interval, format_number, verdict
from leanfit.storage.atomic import replacing

ALL_TOGETHER = "all together"
WHAT_INTERVALS_COVER = "The intervals cover the luck of that sample, not that of training."


@dataclass(frozen=True)
class Comparison:
    """Compares models by their losses on the same rows. With `root`, a model's loss is the root of its mean.

    Rows of one of the `groups` move together, so the interval counts groups and not rows.
    """

    with_all: np.ndarray
    weights: np.ndarray
    groups: np.ndarray
    root: bool = False

    def _linearised(self, losses: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss, and each row's pull on it."""
        shares = self.weights / self.weights.sum(dtype=np.float64)
        mean = float(losses @ shares)
        pulls = shares * (losses - mean)
        return (mean**0.5, pulls / (2 * mean**0.5 or 1)) if self.root else (mean, pulls)

    def loss(self, losses: np.ndarray) -> float:
        return self._linearised(losses)[0]

    def gain(self, name: str, without: np.ndarray | None) -> Gain:
        """`without` is None for a regularizer that was not used."""
        base, base_pulls = self._linearised(self.with_all)
        if without is None:
            return Gain(name, base, 0.0, 0.0, 0.0, used=False)
        with np.errstate(all="ignore"):
            loss, pulls = self._linearised(without)
            by_group = np.bincount(pd.factorize(self.groups)[0], pulls - base_pulls)
            n = len(by_group)
            reach = float(stdtrit(n - 1, 0.975) * np.sqrt(np.square(by_group).sum() * n / max(n - 1, 1)))
        return Gain(name, loss, loss - base, loss - base - reach, loss - base + reach)

    def gains(self, without: Mapping[str, np.ndarray | None]) -> list[Gain]:
        """The largest first, and the unused last."""
        gains = [self.gain(name, losses) for name, losses in without.items()]
        return sorted(gains, key=lambda gain: (not gain.used, -np.nan_to_num(gain.gain, nan=np.inf)))


class Ledger:
    """What `ablate` returns. A gain is the loss without a regularizer minus the loss with all, on unseen rows."""

    def __init__(self, content: LedgerContent) -> None:
        self.content = content

    @property
    def loss_with_all(self) -> float:
        return self.content.loss_with_all

    @property
    def loss_with_none(self) -> float:
        return self.content.total.loss_without

    def to_frame(self) -> pd.DataFrame:
        """`regularizer`, `gain`, `low`, `high` and `loss_without`, for each regularizer and then for all together."""
        rows = [
            (g.regularizer, g.gain, g.low, g.high, g.loss_without) for g in (*self.content.gains, self.content.total)
        ]
        return pd.DataFrame(rows, columns=["regularizer", "gain", "low", "high", "loss_without"])

    def to_html(self, path: str | Path) -> None:
        """Write the ledger and its curves as one page that needs no network."""
        write_report(Report("What each regularizer bought", ledger=self.content), Path(path))

    def table(self) -> str:
        rows = [("regularizer", "loss without it", "gain", "95% interval", "")]
        for gain in (*self.content.gains, self.content.total):
            numbers = (format_number(gain.loss_without), format_number(gain.gain, 2), format_interval(gain))
            rows.append((gain.regularizer, *(numbers if gain.used else ("", "", "")), effect(gain)))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, "<>>><", widths, strict=True))
            for row in rows
        ]
        return "\n".join(line.rstrip() for line in lines)

    def __repr__(self) -> str:
        heading = f"{self.content.loss_name} with every regularizer: {format_number(self.loss_with_all)}"
        return "\n\n".join([heading, self.table(), "\n".join(verdict(Report("", ledger=self.content)))])


def write_report(report: Report, path: Path) -> None:
    from leanfit.report.page import render

    with replacing(path) as draft:
        draft.write_text(render(report), encoding="utf-8")
