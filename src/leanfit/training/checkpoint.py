"""A single model's training state in one file, from which the loop goes on to the same weights."""

import pickle
from pathlib import Path

import torch

from leanfit.errors import ModelFileError, SettingError
from leanfit.regularizers.run import Run
from leanfit.storage.atomic import replacing
from leanfit.training.history import History

_FORMAT = "leanfit checkpoint 1"


class Checkpoint:
    """`job` describes the training, so that a file from another one is refused and left as it is."""

    def __init__(self, path: str | Path, job: str) -> None:
        self.path, self.job = Path(path), job

    def save(self, run: Run, history: History) -> None:
        state = {
            "format": _FORMAT,
            "job": self.job,
            "model": run.model.state_dict(),
            "optimizer": run.optimizer.state_dict(),
            "run": run.state_dict(),
            "random": torch.get_rng_state(),
            "cuda random": torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else [],
            "history": [history.steps, *(a.tolist() for a in (history.training, history.validation, history.diverged))],
        }
        with replacing(self.path) as draft, draft.open("wb") as file:
            torch.save(state, file)

    def resume(self, run: Run, history: History) -> None:
        if not self.path.exists():
            return
        try:
            state = torch.load(self.path, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, IndexError, KeyError) as error:
            raise ModelFileError(f"{self.path} is damaged, or is not a leanfit checkpoint.") from error
        if not isinstance(state, dict) or state.get("format") != _FORMAT:
            raise ModelFileError(f"{self.path} is not a leanfit checkpoint, and would be overwritten.")
        if state["job"] != self.job:
            raise SettingError(f"{self.path} is from other training ({state['job']}), not from {self.job}.")
        run.load_state_dict(state["run"])
        run.model.load_state_dict(state["model"])
        run.optimizer.load_state_dict(state["optimizer"])
        torch.set_rng_state(state["random"])
        if torch.cuda.is_initialized():
            torch.cuda.set_rng_state_all(state["cuda random"])
        history.steps, training, validation, history.diverged[:] = state["history"]
        history.training, history.validation = (
            torch.tensor(rows, dtype=torch.float64).numpy() for rows in (training, validation)
        )
