"""Groups of members as joblib tasks, so that `joblib.parallel_config` can send them to processes or a cluster."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import joblib
import torch

from leanfit.ensembles.problem import Problem
from leanfit.errors import TrainingError
from leanfit.hardware import Machine, serial_blas, use_bf16
from leanfit.report.progress import Report
from leanfit.training.supervision import supervisor

_Result = TypeVar("_Result")
#: Its seeds and members are fixed before it is handed out, so it gives the same result wherever it runs.
Job = Callable[[Problem, Machine, Report], _Result]
_ATTEMPTS = 3


def _unheard(fraction: float) -> None:
    pass


def _run(job: Job[_Result], problem: Problem, machine: Machine, seconds: float | None, report: Report) -> _Result:
    if machine.device.type == "cuda" and not torch.cuda.is_available():  # A cluster's worker may have no GPU.
        machine = Machine(cpu := torch.device("cpu"), machine.bf16 and use_bf16("auto", cpu))
    with serial_blas():
        return job(problem, replace(machine, deadline=None if seconds is None else time.monotonic() + seconds), report)


def _lost_a_worker(error: BaseException) -> bool:
    """Dask reruns a dead worker's tasks by itself, but cancels them if it held the only copy of the data."""
    return isinstance(error, CancelledError) or type(error).__name__ in ("KilledWorker", "CancelledError")


def run_jobs(
    jobs: Sequence[Job[_Result]], problem: Problem, machine: Machine, report: Report, threads: int = 1
) -> list[_Result]:
    """Run on the configured back end if there is one, and otherwise here, on this many threads.

    After a Ctrl-C that was put off, only the jobs that have begun give a result.
    """
    backend, configured = joblib.parallel.get_active_backend(prefer="threads")
    is_configured = configured is not None or not backend.uses_threads or backend.default_n_jobs != 1
    n_jobs = (configured or -1) if is_configured else threads

    def seconds(turns: float) -> float | None:
        return None if machine.deadline is None else (machine.deadline - time.monotonic()) / max(turns, 1)

    def report_share(done: int, fraction: float) -> None:
        report((done + fraction) / len(jobs))

    if n_jobs == 1:
        return [
            _run(job, problem, machine, seconds(len(jobs) - i), partial(report_share, i))
            for i, job in enumerate(jobs)
            if not (i and supervisor().interrupted)
        ]
    options: dict[str, Any] = {} if is_configured else {"prefer": "threads"}
    for _ in range(_ATTEMPTS):
        each = seconds(len(jobs) / joblib.effective_n_jobs(n_jobs))
        try:
            tasks = (joblib.delayed(_run)(job, problem, machine, each, _unheard) for job in jobs)
            return list(joblib.Parallel(n_jobs, **options)(tasks))
        except BaseException as error:
            if not _lost_a_worker(error):
                raise
            lost = error
    raise TrainingError(f"The cluster lost workers in each of {_ATTEMPTS} attempts: {lost!r}") from lost
