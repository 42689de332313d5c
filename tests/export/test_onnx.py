import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from tables import QUICK, customers

import leanfit
from leanfit.export.columns import _day_of_year
from leanfit.export.graph import Graph

# The script must run where neither can be imported.
WITHOUT_US = """
import runpy, sys
sys.modules.update(torch=None, leanfit=None)
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def assert_script_agrees(model, X, folder):
    model.to_onnx(folder / "model.onnx")
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    X.to_csv(folder / "rows.csv", index=False)
    command = [sys.executable, "-c", WITHOUT_US, folder / "model_run.py", folder / "rows.csv"]
    out = pd.read_csv(
        io.StringIO(subprocess.run(command, capture_output=True, text=True, check=True).stdout),
        dtype={"prediction": str},
    )
    if hasattr(model, "classes_"):
        np.testing.assert_allclose(out.iloc[:, 1:], model.predict_proba(X), atol=1e-4)
        assert (out.prediction == model.predict(X).astype(str)).mean() > 0.999
    else:
        np.testing.assert_allclose(
            out.prediction.astype(float), model.predict(X), atol=1e-4 * model.predict(X).std(), rtol=1e-6
        )


@pytest.mark.parametrize("kind", ["threshold", "classes", "number", "sparse"])
def test_onnx_runtime_gives_the_same_answers(tmp_path, kind):
    (X, label, number), new = customers(), customers(200, seed=1)[0]
    X["shop"], new["shop"] = (X.index % 40).astype(str), (new.index % 50).astype(str)
    new.loc[:9, ["noise", "joined", "plan"]] = None
    new.loc[10:19, "plan"] = ["gold", "PLUS"] * 5
    model, y = {
        "threshold": (leanfit.LeanClassifier(threshold=0.2, positive="no", **QUICK), label),
        "classes": (leanfit.LeanClassifier(**QUICK), (number // 25).astype(int)),
        "number": (leanfit.LeanRegressor(**QUICK), number),
        "sparse": (leanfit.LeanClassifier(sparsity=0.9, linear_member=False, **QUICK), label == "yes"),
    }[kind]
    assert_script_agrees(model.fit(X, y), new, tmp_path)


def test_the_day_of_the_year_is_pandas():
    graph, dates = Graph(), pd.date_range("1895-01-01", "2105-01-01")
    graph.output("day", _day_of_year(graph.input("days", np.float64)))
    days = (dates - pd.Timestamp(0)).days.to_numpy(float)
    np.testing.assert_array_equal(
        onnxruntime.InferenceSession(graph.serialised({})).run(None, {"days": days})[0], dates.day_of_year
    )


TABLES = Path(os.environ.get("LEANFIT_DATA", "absent"), "tables")
INDEX = json.loads((TABLES / "index.json").read_text()) if TABLES.exists() else {}


@pytest.mark.parametrize("name", INDEX)
def test_real_tables(tmp_path, name):
    X = leanfit.read_table(TABLES / f"{name}.csv.gz", categorical=INDEX[name]["categorical"]).sample(
        frac=1, random_state=0
    )
    y = X.pop(INDEX[name]["target"])
    kind = leanfit.LeanRegressor if INDEX[name]["task"] == "regression" else leanfit.LeanClassifier
    assert_script_agrees(kind(effort="fast", random_state=0).fit(X[:600], y[:600]), X[600:3000], tmp_path)
