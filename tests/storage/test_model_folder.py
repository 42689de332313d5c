import json
import shutil

import numpy as np
import pytest
from sklearn.model_selection import KFold
from tables import QUICK, customers

import leanfit
from leanfit.storage import atomic
from leanfit.storage.folder import read_folder, write_folder

X, LABEL, NUMBER = customers(150)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved") / "model"
    leanfit.LeanClassifier(**QUICK).fit(X, LABEL).save(folder)
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


@pytest.mark.parametrize(
    "labels",
    [LABEL, LABEL == "yes", (LABEL == "yes").astype(np.int8) + 3, LABEL.to_numpy(str)],
    ids=lambda y: str(y.dtype),
)
def test_a_loaded_classifier_is_the_same(tmp_path, labels):
    model = leanfit.LeanClassifier(threshold="f1", dropout=leanfit.Range(0, 0.1), **QUICK).fit(X, labels)
    model.save(tmp_path)
    loaded = leanfit.load(tmp_path)
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    assert (loaded.get_params(), loaded.search_, loaded.threshold_) == (
        model.get_params(),
        model.search_,
        model.threshold_,
    )


def test_a_regressor_replaces_the_old_model_and_spares_other_files(folder):
    (folder / "notes.txt").write_text("mine")
    (folder / "report.html").write_text("about the old model")
    model = leanfit.LeanRegressor(**QUICK | {"cv": KFold(3)}).fit(X, NUMBER)
    model.save(folder)
    np.testing.assert_array_equal(leanfit.load(folder).predict_interval(X), model.predict_interval(X))
    assert sorted(path.suffix for path in folder.iterdir()) == [".json", ".safetensors", ".txt"]


@pytest.mark.parametrize("failing_write", [1, 2])
def test_a_full_disk_leaves_the_old_model_whole(folder, monkeypatch, failing_write):
    expected, writes = leanfit.load(folder).predict_proba(X), []

    def fsync(_):
        writes.append(1)
        if len(writes) == failing_write:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(atomic.os, "fsync", fsync)
    with pytest.raises(leanfit.ModelFileError, match="No space left"):
        leanfit.LeanRegressor(**QUICK).fit(X, NUMBER).save(folder)
    np.testing.assert_array_equal(leanfit.load(folder).predict_proba(X), expected)


def test_a_folder_of_something_else_is_never_written_to(original, tmp_path):
    (tmp_path / "model.json").write_text('{"format": "theirs"}')
    for place, message in ((tmp_path, "not a leanfit model"), (tmp_path / "model.json", "is a file")):
        with pytest.raises(leanfit.ModelFileError, match=message):
            leanfit.load(original).save(place)
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"format": "theirs"}']


def edit(folder, **changes):
    path = folder / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def weights(folder):
    return next(folder.glob("*.safetensors"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: weights(folder).unlink(), "is missing"),
        (lambda folder: weights(folder).write_bytes(weights(folder).read_bytes()[:-9]), "cut short"),
        (lambda folder: (folder / "model.json").write_text("{"), "damaged"),
        (lambda folder: (folder / "model.json").write_text("[" * 100_000), "damaged"),
        (lambda folder: edit(folder, version=99), "upgrade"),
        (lambda folder: edit(folder, weights="../../elsewhere"), "was changed"),
        (lambda folder: write_folder(folder, {"type": "system", "fields": {"command": "true"}}, {}), "damaged"),
        (shutil.rmtree, "no model at"),
    ],
)
def test_damage_is_named(folder, damage, message):
    damage(folder)
    with pytest.raises(leanfit.ModelFileError, match=message):
        leanfit.load(folder)


def test_wrong_shapes_and_indices_under_a_valid_checksum_never_reach_a_kernel(folder):
    content, tensors = read_folder(folder)
    for name, tensor in tensors.items():
        changes = [tensor[..., :-1]] * (tensor.ndim > 1 and tensor.shape[-1] > 1)
        changes += [tensor + 10_000, tensor - 10_000] if tensor.dtype.kind == "i" else []
        for changed in changes:
            write_folder(folder, content, tensors | {name: np.ascontiguousarray(changed)})
            with pytest.raises(leanfit.ModelFileError, match="damaged"):
                leanfit.load(folder)
