"""What happened in training, check by check."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from leanfit.regularizers.run import Run
from leanfit.report.content import Curve

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class History:
    """Losses at each check. They never include penalties, so training and validation can be compared.

    Attributes:
        steps: The step of each check.
        training: For each check, each member's mean loss since the last one; NaN once it has stopped.
        validation: Likewise, the validation value. It stopped and selected the model, so it is not a score.
        kept_steps: The step that each member's final weights are from.
        diverged: For each member, whether its loss stopped being finite.
        hurried: Whether a time limit shortened training.
        progress: The fraction of the schedule that is done, and `earlier_progress` that at the check before.
        settled: For each member, whether its weights at its last check could be final. During pruning they cannot.
        all_settled: Whether that held for all members at every check.
    """

    def __init__(self, size: int = 1) -> None:
        self.steps: list[int] = []
        self.training, self.validation = np.empty((0, size)), np.empty((0, size))
        self.kept_steps, self.diverged = np.zeros(size, np.int64), np.zeros(size, bool)
        self.settled = np.ones(size, bool)
        self.hurried, self.progress, self.earlier_progress, self.all_settled = False, 0.0, 0.0, True

    def state_dict(self) -> dict[str, Any]:
        return {name: torch.tensor(own) if isinstance(own, np.ndarray) else own for name, own in vars(self).items()}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        vars(self).update({name: own.numpy() if isinstance(own, torch.Tensor) else own for name, own in saved.items()})

    def add(self, run: Run, training: Any, validation: Any) -> None:
        rows = np.full((2, 1, run.size), np.nan)
        rows[0, 0, run.alive] = training
        rows[1, 0, run.alive] = np.nan if validation is None else validation
        self.steps.append(int(run.step))
        self.settled[run.alive] = run.settled()
        self.all_settled &= bool(self.settled.all())
        self.training = np.vstack([self.training, rows[0]])
        self.validation = np.vstack([self.validation, rows[1]])
        self.diverged[run.alive] |= ~np.isfinite(training)

    def curve(self, members: Any = (0,)) -> Curve:
        """The mean of some members' losses, for as long as all of them trained."""
        training, validation = (losses[:, list(members)].mean(1) for losses in (self.training, self.validation))
        ran = ~np.isnan(training)
        kept = int(np.median(self.kept_steps[list(members)]))
        return Curve(np.array(self.steps)[ran].tolist(), training[ran].tolist(), validation[ran].tolist(), kept)

    def to_frame(self, member: int = 0) -> "pd.DataFrame":
        """The columns `step`, `training_loss` and `validation_loss`."""
        import pandas as pd

        curve = self.curve([member])
        return pd.DataFrame({"step": curve.steps, "training_loss": curve.training, "validation_loss": curve.validation})

    def plot(self, path: str | Path | None = None, member: int = 0) -> "Figure":
        """The two curves as a Matplotlib figure, also saved if a path is given."""
        from matplotlib.figure import Figure

        curve, figure = self.curve([member]), Figure(figsize=(6.4, 4), layout="constrained")
        axes = figure.subplots()
        axes.plot(curve.steps, curve.training, label="training")
        if np.isfinite(curve.validation).any():
            axes.plot(curve.steps, curve.validation, label="validation")
        axes.axvline(self.kept_steps[member], color="grey", linestyle=":", label="weights kept")
        axes.set(xlabel="step", ylabel="loss")
        axes.legend(frameon=False)
        if path is not None:
            figure.savefig(path)
        return figure

    def __repr__(self) -> str:
        kept = self.kept_steps.tolist()
        return f"History({len(self.steps)} checks, weights kept from step {kept[0] if len(kept) == 1 else kept})"
