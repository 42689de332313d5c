"""Models that a release saved must open in every later one. Never write these folders again: add new ones."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import leanfit

HERE = Path(__file__).parent / "released"
EXPECTED = json.loads((HERE / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_model_folder_still_opens_and_predicts_the_same(name):
    rows = pd.read_csv(HERE / "rows.csv", keep_default_na=False, na_values=[""], dtype={"shop": str})
    model = leanfit.load(HERE / name)
    np.testing.assert_allclose(model.model_.predict(rows), EXPECTED[name], atol=1e-4)
    assert len(model.predict(rows)) == len(rows)


def test_a_sparse_file_still_opens():
    loaded = leanfit.load_sparse(torch.nn.Linear(20, 20, bias=False), HERE / "diagonal.safetensors")
    assert torch.equal(loaded.weight, torch.arange(20.0).diag())


@pytest.mark.parametrize(("name", "expected"), json.loads((HERE / "expected-pictures.json").read_text()).items())
def test_a_model_of_pictures_still_opens_and_predicts_the_same(name, expected):
    np.testing.assert_allclose(
        leanfit.load(HERE / name).predict_proba(np.load(HERE / "pictures.npy")), expected, atol=1e-3
    )
