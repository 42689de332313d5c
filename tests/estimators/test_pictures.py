import pickle
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from drawings import QUICK, save_folder, slopes, stripes, tiny_backbone
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

import leanfit
from leanfit import LeanImageClassifier
from leanfit.data.pictures.finding import labelled_parts
from leanfit.networks.backbone import ARCHITECTURES, Backbone
from leanfit.report.progress import silent

X, Y = stripes()
NEW, NEW_Y = stripes(60, seed=1)


@pytest.fixture(scope="module")
def scratch():
    return LeanImageClassifier(**QUICK | {"flip": True, "n_members": 2}, views=4).fit(X, Y)


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    folder = tiny_backbone(tmp_path_factory.mktemp("backbone"), "resnet")
    model = LeanImageClassifier(backbone=folder, effort="fast", views=2, precision="float32", random_state=0).fit(X, Y)
    shutil.rmtree(folder)
    return model


@pytest.mark.parametrize("kind", ["scratch", "pretrained"])
def test_it_learns_saves_pickles_and_exports(kind, request, tmp_path):
    model = request.getfixturevalue(kind)
    probabilities = model.predict_proba(NEW)
    assert model.score(NEW, NEW_Y) == (model.predict(NEW) == NEW_Y).mean() > 0.85
    model.save(tmp_path / "model")
    for copy in (leanfit.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(copy.predict_proba(NEW[:7]), probabilities[:7], atol=1e-5)
    model.to_onnx(tmp_path / "m.onnx")
    framing = model.learner_.model_.encoder.reader.framing
    pixels = next(framing.blocks(NEW[:7], {}))
    labels, exported = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"pixels": pixels})
    np.testing.assert_allclose(exported, probabilities[:7], atol=1e-3)
    path = save_folder(tmp_path, NEW[:1], ["new"])[0]
    printed = subprocess.run([sys.executable, tmp_path / "m_run.py", path], capture_output=True, text=True, check=True)
    assert printed.stdout.splitlines()[1].split(",")[1] == labels[0] == model.predict([path])[0]


def test_flips_are_kept_only_where_they_help():
    for data, helps in ((stripes(900, contrast=3), True), (slopes(300), False)):
        model = LeanImageClassifier(epochs=8, n_members=1, random_state=0).fit(*data)
        assert model.learner_.setting_["flip"] is helps


def test_the_same_seed_gives_the_same_model_and_global_state_stays(scratch):
    before = torch.get_rng_state()
    assert np.array_equal(clone(scratch).fit(X, Y).predict_proba(NEW), scratch.predict_proba(NEW))
    assert torch.equal(before, torch.get_rng_state())


def test_unreadable_pictures_are_named_and_keep_their_row(tmp_path):
    paths = save_folder(tmp_path, X, Y)
    paths[3].write_bytes(b"no")
    with pytest.warns(UserWarning, match="003.png was left out"):
        model = LeanImageClassifier(**QUICK).fit(paths, (Y == "level").astype(int))
    with pytest.warns(UserWarning, match="003.png has no prediction"):
        assert model.predict(paths[2:5]).tolist() == [1, None, 1]
    assert model.predict(paths[:2]).dtype.kind == "i"
    frame = model.predict_frame(paths[2:5])
    assert frame.problem.notna().tolist() == frame.probability_1.isna().tolist() == [False, True, False]


def test_copies_never_straddle_a_split(tmp_path):
    save_folder(tmp_path / "train", np.concatenate([X[:40], X[:40], NEW[:4]]), [*Y[:40], *Y[:40], *NEW_Y[:4]])
    save_folder(tmp_path / "test", NEW[:20], NEW_Y[:20])
    save_folder(tmp_path / "val", NEW[18:30], NEW_Y[18:30])
    gathered = LeanImageClassifier().gather(labelled_parts(tmp_path), silent)
    assert (len(gathered.rows), len(gathered.rows.validation), len(gathered.test)) == (80, 10, 20)
    assert np.unique(gathered.rows.groups, return_counts=True)[1].tolist() == [2] * 40
    assert LeanImageClassifier(**QUICK).fit(tmp_path).score(tmp_path) > 0.8


def test_coin_flips_on_copied_pictures_show_no_skill():
    labels = np.random.default_rng(0).integers(2, size=40)
    off = {"augment": 0, "cutout": 0, "label_smoothing": 0, "weight_decay": 0, "early_stopping": False}
    ledger = LeanImageClassifier(**QUICK | off | {"epochs": 4}).ablate(
        np.tile(X[:40], (4, 1, 1, 1)), np.tile(labels, 4)
    )
    assert ledger.loss_with_all > 0.6


def test_a_sparse_student_and_a_pruned_network(scratch):
    student = scratch.distill(X[:20], 0.8, X_test=NEW, y_test=NEW_Y)
    before, after = student.distillation_.bytes
    assert after < before / 6 and student.score(NEW, NEW_Y) > 0.85
    blend, many = student.learner_.model_.blend, np.tile(NEW, (10, 1, 1, 1))
    assert blend.networks[0].zero_share == pytest.approx(0.8, abs=0.01)
    np.testing.assert_allclose(student.predict_proba(many)[:60], student.predict_proba(NEW), atol=1e-3)
    pruned = LeanImageClassifier(**QUICK, sparsity=0.7, dropout=0.2, mixup=0.2).fit(X, Y)
    assert pruned.learner_.model_.blend.networks[0].zero_share == pytest.approx(0.7, abs=0.01)


def test_the_books_bag(tmp_path):
    model = LeanImageClassifier(**QUICK, members=["net", "svm", "tree"], combine="selector").fit(X, Y)
    model.save(tmp_path)
    assert leanfit.load(tmp_path).score(NEW, NEW_Y) > 0.85
    assert model.learner_.members_["model"] == ["net", "svm", "tree"] * 3
    assert set(model.selected_member(NEW)) <= set(range(9))


def test_it_works_in_cross_validation_and_with_weights():
    assert cross_val_score(LeanImageClassifier(**QUICK), X, Y, cv=2).min() > 0.7
    wrong = np.where(np.arange(120) < 70, Y[::-1], Y)
    assert (
        LeanImageClassifier(**QUICK | {"epochs": 15}).fit(X, wrong, np.where(wrong == Y, 1, 1e-3)).score(NEW, NEW_Y)
        > 0.8
    )


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_backbone_gives_transformers_own_features(architecture, tmp_path):
    from transformers import AutoModel

    backbone, x = Backbone.fetch(tiny_backbone(tmp_path, architecture)), torch.randint(256, (2, 3, 32, 32))
    hidden = AutoModel.from_pretrained(tmp_path)((x / 255 - torch.tensor([0.4, 0.5, 0.6])[:, None, None]) / 0.5)[0]
    mean = hidden.mean((2, 3)) if hidden.ndim == 4 else hidden[:, architecture != "swin" :].mean(1)
    features = backbone.features(x, torch.device("cpu"), False)
    np.testing.assert_allclose(features[:, -mean.shape[1] :], mean.detach(), atol=1e-4, rtol=1e-3)


def test_a_saved_backbone_cannot_ask_for_code_or_for_memory(tmp_path):
    backbone = Backbone.fetch(tiny_backbone(tmp_path))
    asking = {"attn_implementation": "nobody/kernel", "auto_map": {"AutoModel": "own.Model"}}
    config = replace(backbone, settings=backbone.settings | asking).build().inner.config
    assert config._attn_implementation in ("sdpa", "eager") and not hasattr(config, "auto_map")
    for huge in ({"num_hidden_layers": 10**9}, {"hidden_size": 2**20}):
        with pytest.raises(leanfit.ModelFileError, match="backbone is damaged"):
            replace(backbone, settings=backbone.settings | huge).build()
    with pytest.raises(ValueError, match="architecture"):
        replace(backbone, architecture="timm_wrapper")


@pytest.mark.parametrize(
    "options",
    [{"views": 99}, {"size": 3}, {"augment": 5}, {"flip": "yes"}, {"effort": "x"}, {"backbone": "b", "epochs": 3}],
)
def test_a_bad_option_is_named_before_any_picture_is_read(options):
    with pytest.raises(leanfit.SettingError, match=list(options)[-1]):
        LeanImageClassifier(**options).fit(["gone.png"], [0])
