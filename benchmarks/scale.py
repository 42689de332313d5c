"""Each public call and command, on small, long, wide and awkward made-up tables, beside its peer. Worst ratio first.

A ratio is leanfit's time, memory or loss over the peer's, so lower is better.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import catboost
import numpy as np
import pandas as pd
import scipy.sparse
import torch
from common import peak_megabytes, race, run_chosen, timed
from made_up import categories, numbers, wide, words
from sklearn.linear_model import LassoCV, LogisticRegression
from sklearn.metrics import log_loss, root_mean_squared_error

import leanfit

LINES: list[tuple[float, str]] = []
SCRATCH = tempfile.TemporaryDirectory()
HERE = Path(SCRATCH.name)


def note(case: str, what: str, ours: float, theirs: float, peer: str) -> None:
    LINES.append((ours / theirs, f"{ours / theirs:8.2f}  {case:22}{what:18}{ours:10.4g}{theirs:10.4g}  {peer}"))
    print(LINES[-1][1], flush=True)


def compare(case: str, what: str, ours: Callable[[], Any], theirs: Callable[[], Any], peer: str = "CatBoost") -> None:
    times = race({"ours": ours, "theirs": theirs}, rounds=1 if timed(ours)[1] > 0.5 else 3)
    note(case, f"{what}, s", times["ours"], times["theirs"], peer)


def loss(model: Any, X: Any, y: np.ndarray) -> float:
    if y.dtype.kind == "f":
        return root_mean_squared_error(y, model.predict(X))
    return log_loss(y, model.predict_proba(X), labels=model.classes_)


def boosting(y: np.ndarray, **options: Any) -> Any:
    kind = catboost.CatBoostRegressor if y.dtype.kind == "f" else catboost.CatBoostClassifier
    return kind(random_seed=0, verbose=False, allow_writing_files=False, **options)


def ours_for(y: np.ndarray) -> Any:
    return (leanfit.LeanRegressor if y.dtype.kind == "f" else leanfit.LeanClassifier)(random_state=0, device="cpu")


def whole_life(case: str, X: Any, y: np.ndarray, n_test: int, peer: Any = None, name: str = "CatBoost") -> tuple:
    """Fit, predict, save and load. The last `n_test` rows are for testing."""
    (X, new), (y, truth) = ((own[:-n_test], own[-n_test:]) for own in (X, y))
    peer = boosting(y) if peer is None else peer
    (model, ours), (_, theirs) = timed(lambda: ours_for(y).fit(X, y)), timed(lambda: peer.fit(X, y))
    note(case, "fit, s", ours, theirs, name)
    note(case, "loss", loss(model, new, truth), loss(peer, new, truth), name)
    compare(case, "predict", partial(model.predict, new), partial(peer.predict, new), name)
    compare(case, "predict one", partial(model.predict, new[:1]), partial(peer.predict, new[:1]), name)
    pickled = HERE / "peer.pickle"
    compare(case, "save", partial(model.save, HERE / case), lambda: pickled.write_bytes(pickle.dumps(peer)), name)
    compare(case, "load", partial(leanfit.load, HERE / case), lambda: pickle.loads(pickled.read_bytes()), name)
    return model, peer, X, y, new, ours


def further(case: str, model: Any, peer: Any, X: Any, y: np.ndarray, new: Any, fit_seconds: float) -> None:
    """The calls that build on a fit. Those that have no peer stand beside leanfit's own fit."""
    note(case, "ablate, s", timed(lambda: model.ablate(X, y))[1], fit_seconds, "own fit")
    student, seconds = timed(lambda: model.distill(X))
    note(case, "distill, s", seconds, fit_seconds, "own fit")
    compare(case, "student", partial(student.predict, new), partial(peer.predict, new))
    compare(
        case, "export", partial(student.to_onnx, HERE / "m.onnx"), partial(peer.save_model, HERE / "p.onnx", "onnx")
    )


def small() -> None:
    further("200 x 5", *whole_life("200 x 5", *numbers(5200, 5), 5000))


def long() -> None:
    further("1,000,000 x 50", *whole_life("1,000,000 x 50", *numbers(1_100_000, 50), 100_000))


def columns() -> None:
    X, y = wide(2500, 5000)
    model, *_ = whole_life("500 x 5,000", X, y, 2000, LassoCV(), "LassoCV")
    first = np.argsort(-model.feature_importances_)[:10]
    print(f"          of the 10 columns that matter, {(first < 10).sum()} are ranked in the first 10")


def classes() -> None:
    X, y = numbers(30_000, 30, n_classes=500)
    whole_life("500 classes", X, y, 5000, boosting(y, iterations=50), "CatBoost, 50 of its 1,000 trees")


def levels() -> None:
    X, y = categories(330_000, 100_000)
    whole_life("100,000 categories", X, y, 30_000, boosting(y, cat_features=["shop", "kind"]))


def sparse() -> None:
    X, y = words(25_000, 20_000)
    assert scipy.sparse.issparse(X)
    whole_life("sparse 20,000²", X, y, 5000, LogisticRegression(max_iter=300), "LogisticRegression")


def growth() -> None:
    """Ten times the rows, or the columns, beside ten times the smaller fit's cost."""
    setup = (
        "import leanfit; from made_up import numbers; leanfit.LeanClassifier().fit(*numbers(300, 5)); X, y = numbers{}"
    )
    costs = {}
    for shape in ((100_000, 50), (1_000_000, 50), (5000, 200), (5000, 2000)):
        work = "import time; t = time.time(); leanfit.LeanClassifier(random_state=0).fit(X, y); t = time.time() - t"
        work += f"; open({str(HERE / 't')!r}, 'w').write(str(t))"
        costs[shape] = peak_megabytes(setup.format(shape), work), float((HERE / "t").read_text())
    for case, (less, more) in {"10 x the rows": list(costs)[:2], "10 x the columns": list(costs)[2:]}.items():
        for what, smaller, larger in zip(("memory, MB", "fit, s"), costs[less], costs[more], strict=True):
            note(case, what, larger, 10 * smaller, "10 x the smaller")
    note("1,000,000 x 50", "memory, MB", costs[1_000_000, 50][0] + 191, 191, "the float32 table, which is counted")


def command(*arguments: object, **environment: str) -> Callable[[], Any]:
    line = [sys.executable, *map(str, arguments)]
    return partial(subprocess.run, line, env=os.environ | environment, check=True, capture_output=True)


def files() -> None:
    X, y = numbers(1_000_000, 24)
    frame = (
        pd.DataFrame(X.round(4)).add_prefix("x").assign(kind=np.array(["red", "green", "blue"])[y + (X[:, 0] > 1)], y=y)
    )
    for name, rows in (("few", 100), ("some", 250_000), ("all", len(frame))):
        frame[:rows].to_csv(HERE / f"{name}.csv", index=False)
    frame.to_parquet(HERE / "all.parquet")
    for name, peer in (("few.csv", pd.read_csv), ("all.csv", pd.read_csv), ("all.parquet", pd.read_parquet)):
        case = f"{name.split('.')[1]}, {(HERE / name).stat().st_size / 1e6:.2g} MB".replace("e+02", "e2")
        compare(case, "read", partial(leanfit.read_table, HERE / name), partial(peer, HERE / name), "pandas")
    leanfit.LeanClassifier(effort="fast").fit(frame[:3000].drop(columns="y"), y[:3000]).save(HERE / "model")
    peaks = []
    for name in ("some", "all"):
        line = ["predict", str(HERE / "model"), str(HERE / f"{name}.csv"), "--out", str(HERE / "out.csv")]
        peaks.append(
            peak_megabytes(
                "from leanfit.cli.main import app; import leanfit.cli.predict", f"app({line}, standalone_mode=False)"
            )
        )
    note("4 x the rows", "predict, MB", peaks[1], peaks[0], "the shorter file")
    imports = command("-c", "import torch, pandas")
    for what, arguments in {"--help": ["--help"], "predict": ["predict", HERE / "model", HERE / "few.csv"]}.items():
        times = race({"ours": command("-m", "leanfit", *arguments), "theirs": imports}, rounds=5)
        note("start-up", f"{what}, s", times["ours"], times["theirs"], "import torch, pandas")
    train = command(
        "-m",
        "leanfit",
        "train",
        HERE / "few.csv",
        "--target",
        "y",
        "--out",
        HERE / "new",
        NUMBA_CACHE_DIR=str(HERE / "kernels"),
    )
    note("start-up", "first train, s", timed(train)[1], timed(train)[1], "the second")


def own_models() -> None:
    from parts import mlp

    for case, widths, rows in (("20-32-1, one row", (20, 32, 1), 1), ("5,000-512-500", (5000, 512, 500), 512)):
        model, x = mlp(widths, 0.0).eval(), torch.randn(rows, widths[0])
        leanfit.prune(model, 0.9)
        with torch.no_grad():
            compare(case, "speed_up", partial(leanfit.speed_up(model, x), x), partial(model, x), "dense PyTorch")
    for n_rows in (200, 1_000_000):
        data, epochs = tuple(map(torch.as_tensor, numbers(n_rows, 20))), 1 + 2000 // n_rows
        make = partial(mlp, (20, 64, 2), 0.0)

        def loop(data: tuple = data, epochs: int = epochs, make: Callable = make) -> None:
            optimizer = torch.optim.Adam((model := make()).parameters())
            for rows in (own for _ in range(epochs) for own in torch.randperm(len(data[0])).split(128)):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(data[0][rows]), data[1][rows]).backward()
                optimizer.step()

        recipe = leanfit.Recipe(leanfit.WeightDecay(leanfit.Range(1e-3, 1)))
        tune = partial(leanfit.tune, make, data, recipe=recipe, epochs=epochs, n_settings=16, verbose=False)
        times = race({"tune": tune, "loop": loop}, rounds=1)
        note(f"{n_rows:,} x 20", "tune 16, s", times["tune"], 16 * times["loop"], "16 PyTorch loops")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    leanfit.LeanClassifier(effort="fast").fit(*numbers(200, 5))
    run_chosen([small, columns, classes, sparse, levels, long, growth, files, own_models], __doc__, "catboost")
    print("\n   ratio  case                  call                 leanfit      peer")
    print("\n".join(line for _, line in sorted(LINES, reverse=True)))
