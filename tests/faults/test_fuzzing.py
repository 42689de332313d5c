"""Damaged files raise only leanfit's own errors. LEANFIT_FUZZ_SECONDS makes each test go on for that long."""

import gzip
import io
import json
import os
import shutil
import time
import warnings
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from drawings import stripes
from tables import customers

import leanfit
from leanfit.data.files import ReadOptions, open_in_parts, open_table, streaming
from leanfit.storage.folder import read_folder, write_folder

RELEASED = Path(__file__).parents[1] / "storage/released"
SECONDS = float(os.environ.get("LEANFIT_FUZZ_SECONDS", 0))
SNIPPETS = [
    *(bytes([own]) for own in b"\",;\t\n\r '\\#%$-.{}[]:\0\xff"), b"1e999", b"9" * 30, b"n/a", b"\xef\xbb\xbf",
    b"0000-00-00", b"31/02/2024", b"(5)", b"1.234,5", b"sep=;\n", "€–²٣".encode(), b"null", b"Total", b"\n\n",
    b"12:61 pm+99:99",
]  # fmt: skip
ODD_VALUES = [None, True, -1, 0, 1, 2**31, 2**70, 0.5, "", "0", "../x", [], {}, [[]], {"float": "nan"}, {"tensor": "0"}]


def seeds(usual):
    started = time.monotonic()
    for seed in count():
        if seed >= usual and time.monotonic() - started >= SECONDS:
            print(f"{seed:,} cases")
            return
        yield seed


def mutated(data, rng):
    for _ in range(rng.integers(1, 6)):
        start = rng.integers(len(data) + 1)
        end, other = start + rng.geometric(0.3) - 1, rng.integers(len(data) + 1)
        middle = [b"", rng.bytes(end - start), SNIPPETS[rng.integers(len(SNIPPETS))], data[other : other + 40]]
        data = data[:start] + (middle[rng.integers(4)] + data[end:] if rng.random() < 0.95 else b"")
    return data


def sample_files():
    frame, workbook = customers(14)[0].assign(price=[f"${own:,}.50" for own in range(990, 1004)]), io.BytesIO()
    frame.to_excel(workbook, index=False)
    text = frame.to_csv(index=False)
    return [
        text.encode(), text.encode("utf-16"), f"Title\n\n{text}Total,5\n".encode(), workbook.getvalue(),
        frame.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y %H:%M").encode(),
        frame.to_parquet(compression=None), frame.to_json(orient="records", lines=True, date_format="iso").encode(),
        gzip.compress(text.encode()), frame.to_string(header=False).encode(),
    ]  # fmt: skip


def test_the_reader(tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "PART_BYTES", 300)
    files, path, outcomes, faults = sample_files(), tmp_path / "file", set(), {}
    formats = [open_table(path).formats for data in files if path.write_bytes(data)]
    for seed in seeds(300):
        path.write_bytes(mutated(files[seed % len(files)], np.random.default_rng(seed)))
        try:
            open_table(path) if seed % 2 else list(open_in_parts(str(path), ReadOptions(), formats[seed % len(files)]))
            outcomes.add("read")
        except leanfit.DataError:
            outcomes.add("refused")
        except BaseException as error:
            faults.setdefault(repr(error)[:60], seed)
    assert (outcomes, faults) == ({"read", "refused"}, {})


def _places(tree):
    for key, inner in tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ():
        yield tree, key
        yield from _places(inner)


def tampered(content, tensors, rng):
    """One change to the description or to an array."""
    content, tensors = json.loads(json.dumps(content)), dict(tensors)
    if rng.random() < 0.6:
        places = list(_places(content))
        (holder, key), (other, other_key) = (places[i] for i in rng.integers(len(places), size=2))
        holder[key] = json.loads(json.dumps([*ODD_VALUES, *[other[other_key]] * 6][rng.integers(len(ODD_VALUES) + 6)]))
        if rng.random() < 0.15:
            del holder[key]
    else:
        own = tensors[name := rng.choice(sorted(tensors))]
        scrambled = np.frombuffer(mutated(own.tobytes(), rng).ljust(own.nbytes)[: own.nbytes], own.dtype)
        changes = [own.ravel(), own[None], own[:0], own[1:], own.T, own.astype(np.int64), own.astype(np.float64)]
        tensors[name] = np.array([*changes, *[scrambled.reshape(own.shape)] * 4][rng.integers(11)], order="C")
    return content, tensors


def test_the_loader(tmp_path):
    """Most of the edits come with right checksums, as a program that edits models would write them."""
    rows = pd.read_csv(RELEASED / "rows.csv", keep_default_na=False, na_values=[""], dtype={"shop": str})
    models, outcomes, faults = sorted(path.parent for path in RELEASED.glob("*/model.json")), set(), {}
    stored = [read_folder(model) for model in models]
    for seed in seeds(200):
        rng, folder, number = np.random.default_rng(seed), tmp_path / "model", seed % len(models)
        shutil.rmtree(folder, ignore_errors=True)
        with warnings.catch_warnings(action="ignore"):
            if rng.random() < 0.85:
                write_folder(folder, *tampered(*stored[number], rng))
            else:
                path = rng.choice(sorted(shutil.copytree(models[number], folder).iterdir()))
                path.write_bytes(mutated(path.read_bytes(), rng))
            try:
                model = leanfit.load(folder)
                # A name of a column that was edited is refused by scikit-learn's own check, with a ValueError.
                model.predict(stripes(2)[0]) if "picture" in models[number].name else model.model_.predict(rows)
                outcomes.add("loaded")
            except leanfit.LeanfitError:
                outcomes.add("refused")
            except Exception as error:
                faults.setdefault(repr(error)[:60], seed)
    assert (outcomes, faults) == ({"loaded", "refused"}, {})


def test_a_model_cannot_name_a_file_outside_its_folder(tmp_path):
    folder = shutil.copytree(RELEASED / "classifier", tmp_path / "model")
    (tmp_path / "other.safetensors").write_bytes(safetensors.numpy.save({}))
    document = json.loads((folder / "model.json").read_text()) | {"weights": "/../../other"}
    (folder / "model.json").write_text(json.dumps(document))
    with pytest.raises(leanfit.ModelFileError, match="damaged"):
        leanfit.load(folder)
