"""Where the ledger's bars and whiskers go, in percent of the width of their track."""

from collections.abc import Sequence
from dataclasses import dataclass

from leanfit.report.content import Gain
from leanfit.report.verdict import effect

DWARFING_RATIO = 5


@dataclass(frozen=True)
class Scale:
    start: float
    end: float

    def at(self, value: float) -> float:
        """The position of a value, held at the edge if it lies beyond."""
        return round(100 * min(max((value - self.start) / (self.end - self.start), 0), 1), 1)

    def holds(self, value: float) -> bool:
        return self.start <= value <= self.end


def ledger_scale(gains: Sequence[Gain]) -> Scale:
    """A scale through zero for every interval, but for a few that would flatten all the others."""
    measured = [gain for gain in gains if effect(gain) in ("helped", "hurt", "unclear") and _reach(gain)]
    if not measured:
        return Scale(-1, 1)
    measured.sort(key=_reach, reverse=True)
    gaps = [
        rank
        for rank in range(1, len(measured) // 2 + 1)
        if _reach(measured[rank - 1]) > DWARFING_RATIO * _reach(measured[rank])
    ]
    n_cut = max(gaps, default=0)
    # Bars that are cut off still get more room than any whole one.
    room = 1.5 * _reach(measured[n_cut])
    ends = [0, *(min(max(end, -room), room) for gain in measured for end in (gain.low, gain.gain, gain.high))]
    return Scale(min(ends), max(ends))


def _reach(gain: Gain) -> float:
    return max(abs(gain.low), abs(gain.gain), abs(gain.high))
