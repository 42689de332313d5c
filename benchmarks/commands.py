"""What the command line costs beside `fit` alone, and its peak memory.

python benchmarks/commands.py --data DIR
"""

import argparse
import contextlib
import io
import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from common import describe_machine, timed

import leanfit
from leanfit.cli.main import app

IMPORTS = "import resource, torch, numba, pandas, pyarrow, sklearn.base, matplotlib.figure, jinja2, typer"
PEAK = "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)"


def python(*arguments: object) -> str:
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    tables = parser.parse_args().data / "tables"
    index = json.loads((tables / "index.json").read_text())
    describe_machine()
    with tempfile.TemporaryDirectory() as scratch:

        def train(name: str) -> list[str]:
            return [
                "train",
                str(tables / f"{name}.csv.gz"),
                "--target",
                index[name]["target"],
                "--out",
                f"{scratch}/model",
            ]

        base = int(python("-c", f"{IMPORTS}; {PEAK}"))
        peak = python(
            "-c", f"{IMPORTS}; from leanfit.cli.main import app; app({train('adult')}, standalone_mode=False); {PEAK}"
        )
        print(f"train on adult: a peak of {int(peak.split()[-1]) - base} MB above the imports' {base} MB", flush=True)

        for name in ("pima_diabetes", "vehicle", "phoneme", "california_housing", "bank_marketing"):
            X = leanfit.read_table(tables / f"{name}.csv.gz")
            y = X.pop(index[name]["target"])
            kind = leanfit.LeanRegressor if index[name]["task"] == "regression" else leanfit.LeanClassifier
            kind(effort="fast").fit(X[:200], y[:200])
            _, fit = timed(partial(kind(random_state=0).fit, X, y))
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                _, whole = timed(partial(app, train(name), standalone_mode=False))
            print(f"{name:20}{len(X):7,} rows: fit {fit:5.1f} s, train {whole:5.1f} s, {whole / fit:4.1f}x", flush=True)


if __name__ == "__main__":
    main()
