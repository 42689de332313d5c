"""What the benchmarks share: the real tables and their splits, timing, and printing."""

import argparse
import json
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Split:
    name: str
    number: int
    is_regression: bool
    categorical: list[str]
    X: pd.DataFrame
    y: pd.Series
    X_test: pd.DataFrame
    y_test: pd.Series

    def loss(self, model: Any, X_test: pd.DataFrame | None = None) -> float:
        from sklearn.metrics import log_loss, root_mean_squared_error

        X_test = self.X_test if X_test is None else X_test
        if self.is_regression:
            return float(root_mean_squared_error(self.y_test, model.predict(X_test)))
        return float(log_loss(self.y_test, model.predict_proba(X_test), labels=model.classes_))


def read_real_table(folder: Path, name: str, about: dict[str, Any]) -> pd.DataFrame:
    frame = pd.read_csv(folder / f"{name}.csv.gz", keep_default_na=False, na_values=[""])
    return frame.astype(dict.fromkeys(about["categorical"], "category"))


def splits(folder: Path, only: list[str] | None = None, most: int = 4) -> Iterator[Split]:
    """Split f tests on every fourth row of a fixed shuffle. Small tables use four splits, and large ones one."""
    for name, about in json.loads((folder / "index.json").read_text()).items():
        if only and name not in only:
            continue
        X = read_real_table(folder, name, about)
        y, order = X.pop(about["target"]), np.random.RandomState(0).permutation(len(X))
        for number in range(min(most, 4 if len(X) < 3000 else 2 if len(X) < 10_000 else 1)):
            test = np.isin(np.arange(len(X)), order[number::4])
            yield Split(
                name, number, about["task"] == "regression", about["categorical"], X[~test], y[~test], X[test], y[test]
            )


def for_catboost(X: pd.DataFrame, categorical: list[str]) -> pd.DataFrame:
    return X.assign(**{name: X[name].astype(object).fillna("").astype(str) for name in categorical})


def catboost_for(split: Split) -> Any:
    import catboost

    kind = catboost.CatBoostRegressor if split.is_regression else catboost.CatBoostClassifier
    return kind(cat_features=split.categorical, random_seed=0, verbose=False, allow_writing_files=False)


def timed(function: Callable[[], Any]) -> tuple[Any, float]:
    started = time.perf_counter()
    return function(), time.perf_counter() - started


def race(contenders: dict[str, Callable[[], Any]], rounds: int = 5, seconds: float = 0.1) -> dict[str, float]:
    """Each one's median seconds a call, over rounds in which they take turns."""
    for function in contenders.values():
        function()
    repeats = {name: max(int(seconds / timed(function)[1]), 1) for name, function in contenders.items()}
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, function in contenders.items():
            time.sleep(0.03)  # The last contender's threads spin for a while.
            function()
            started = time.perf_counter()
            for _ in range(repeats[name]):
                function()
            times[name].append((time.perf_counter() - started) / repeats[name])
    return {name: statistics.median(own) for name, own in times.items()}


def geometric_mean(values: Any) -> float:
    return float(np.exp(np.log(np.asarray(values, float)).mean()))


def describe_machine(*packages: str) -> None:
    from leanfit.hardware import cores

    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "numba", *packages))
    print(f"{platform.processor() or platform.machine()}, {cores()} cores; {versions}\n", flush=True)


def run_chosen(benchmarks: list[Callable[..., None]], about: str | None, *packages: str, data: Any = None) -> None:
    """Run the benchmarks that the command line names, or all. Each is given `data(folder)`, if there is that."""
    named, parser = {own.__name__: own for own in benchmarks}, argparse.ArgumentParser(description=about)
    parser.add_argument("names", nargs="*", help=f"Some of: {', '.join(named)}.")
    if data:
        parser.add_argument("--data", type=Path, required=True)
    arguments = parser.parse_args()
    describe_machine(*packages)
    for name in arguments.names or named:
        named[name](*[data(arguments.data)] if data else [])


def peak_megabytes(setup: str, work: str) -> float:
    """How far the memory of a new process rises, at its highest, over where it stood after `setup`. Linux only."""
    script = f"""{setup}
import re, pathlib
def kilobytes(name): return int(re.search(name + r":\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
pathlib.Path("/proc/self/clear_refs").write_text("5")
before = kilobytes("VmRSS")
{work}
print((kilobytes("VmHWM") - before) / 1024)"""
    return float(subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parent).split()[-1])
