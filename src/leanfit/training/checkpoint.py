"""A training's state in one file, from which the loop goes on to the same weights."""

import pickle
import shutil
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch

from leanfit.errors import ModelFileError, SettingError
from leanfit.regularizers.run import Run
from leanfit.storage.atomic import replacing
from leanfit.training.history import History
from leanfit.training.population import Population

_FORMAT = "leanfit checkpoint 1"
_SECONDS_APART, _WORTH_KEEPING = 5.0, 0.3
_MOST_SHARE_OF_TIME = 0.03


class Checkpoint:
    """`job` describes the training, so that a file from another one is refused and left as it is."""

    def __init__(self, path: str | Path, job: Callable[[], str]) -> None:
        self.path, self.job = Path(path), job

    def _write(self, history: History, **state: Any) -> None:
        with replacing(self.path) as draft, draft.open("wb") as file:
            torch.save({"format": _FORMAT, "job": self.job(), "history": history.state_dict(), **state}, file)

    def save(self, population: Population, run: Run, history: History) -> None:
        self._write(
            history, population=population.state_dict(run), run=run.state_dict(), random=torch.get_rng_state(),
            cuda_random=torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else [],
        )  # fmt: skip

    def finish(self, population: Population, history: History) -> None:
        """Training is over. The last state stays, so that more epochs can follow."""

    def read(self) -> dict[str, Any] | None:
        if not self.path.exists():
            return None
        try:
            state = torch.load(self.path, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, IndexError, KeyError) as error:
            raise ModelFileError(f"{self.path} is damaged, or is not a leanfit checkpoint.") from error
        if not isinstance(state, dict) or state.get("format") != _FORMAT:
            raise ModelFileError(f"{self.path} is not a leanfit checkpoint, and would be overwritten.")
        if state["job"] != self.job():
            raise SettingError(f"{self.path} is from other training ({state['job']}), not from {self.job()}.")
        return state


def resume(state: dict[str, Any], population: Population, run: Run, history: History) -> None:
    population.load_state_dict(state["population"], run)
    run.load_state_dict(state["run"])
    history.load_state_dict(state["history"])
    torch.set_rng_state(state["random"])
    if torch.cuda.is_initialized():
        torch.cuda.set_rng_state_all(state["cuda_random"])


class _Occasional(Checkpoint):
    """It writes only every few seconds, and at the end only the final weights."""

    def __init__(self, path: Path, job: Callable[[], str]) -> None:
        super().__init__(path, job)
        self._started = time.monotonic()
        self._due = self._started + _SECONDS_APART

    def read(self) -> dict[str, Any] | None:
        with suppress(ModelFileError):  # A damaged one only means that its training is done again.
            return super().read()
        return None

    def _write(self, history: History, **state: Any) -> None:
        try:
            super()._write(history, **state)
        except (ModelFileError, RuntimeError):
            warnings.warn(f"Cannot write checkpoints in {self.path.parent}. Training goes on without.", stacklevel=2)

    def save(self, population: Population, run: Run, history: History) -> None:
        if (now := time.monotonic()) >= self._due:
            super().save(population, run, history)
            self._due = now + max(_SECONDS_APART, (time.monotonic() - now) / _MOST_SHARE_OF_TIME)

    def finish(self, population: Population, history: History) -> None:
        if time.monotonic() - self._started >= _WORTH_KEEPING:
            self._write(history, final=population.model.state_dict())


class Checkpoints:
    """A folder with a checkpoint for each training of a command, numbered in the order in which they run."""

    def __init__(self, folder: Path, job: Callable[[], str]) -> None:
        self.folder, self._job, self._count = folder, cache(job), 0

    def __call__(self) -> Checkpoint:
        self._count += 1
        return _Occasional(self.folder / f"{self._count}.pt", self._job)

    def can_resume(self) -> bool:
        """Whether there are any. Those of another job are an error."""
        return any(_Occasional(path, self._job).read() for path in self.folder.glob("*.pt"))

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
