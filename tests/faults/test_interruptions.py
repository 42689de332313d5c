"""Ctrl-C, kills and full disks. LEANFIT_KILLS sets how often a real process is killed."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import count

import numpy as np
import pytest
from drawings import save_folder, stripes
from tables import QUICK, customers

import leanfit
from leanfit.training import checkpoint
from leanfit.training.population import Population

X, Y, _ = customers(1300)
TRAIN = "train train.csv --target churned --effort fast --json"


class Killed(BaseException):
    pass


@pytest.fixture
def home(tmp_path):
    X.assign(churned=Y).to_csv(tmp_path / "train.csv", index=False)
    return tmp_path


@pytest.fixture
def at_step(monkeypatch):
    """Within the block, something happens at that training step. It gives the counter of the steps."""

    @contextmanager
    def at_step(number, happen=lambda: signal.raise_signal(signal.SIGINT)):
        step, steps = Population.step, count()
        with monkeypatch.context() as patch:
            patch.setattr(Population, "step", lambda *args: (next(steps) == number and happen(), step(*args))[1])
            yield steps

    return at_step


def kill():
    raise Killed


def weights(folder):
    return json.loads((folder / "model.json").read_text())["weights"]


@pytest.mark.parametrize("line", [TRAIN, "train photos --epochs 3 --no-ablate --test new --json"])
def test_resuming_gives_the_same_model_and_does_not_start_again(line, run, home, at_step, monkeypatch):
    monkeypatch.setattr(checkpoint, "_SECONDS_APART", 0)
    monkeypatch.setattr(checkpoint, "_WORTH_KEEPING", 0)
    monkeypatch.setattr(checkpoint, "_MOST_SHARE_OF_TIME", 1e9)
    for name, seed in (("photos", 0), ("new", 1)):
        save_folder(home / name, *stripes(80, seed))
    with at_step(None) as steps:
        whole = json.loads(run(f"{line} --out whole").out)
    n_steps = next(steps)
    for share in (0.15, 0.3, 0.3):
        with at_step(int(share * n_steps), kill), pytest.raises(Killed):
            run(f"{line} --out broken --resume")
    assert "other data or options" in run(f"{line} --out broken --resume --seed 1", fails=True).err
    with at_step(None) as steps:
        resumed = json.loads(run(f"{line} --out broken --resume").out)
    assert next(steps) < 0.45 * n_steps and weights(home / "broken") == weights(home / "whole")
    assert (resumed["score"], resumed["ledger"]) == (whole["score"], whole["ledger"])
    assert not (home / "broken/.checkpoints").exists()


def test_ctrl_c_leaves_the_best_model_so_far_and_never_replaces_a_whole_one(run, home, at_step):
    with at_step(60):
        printed = run(TRAIN, fails=True)
    assert "Interrupted" in printed.err and "cut short" in printed.err and json.loads(printed.out)["ledger"] is None
    assert leanfit.load(home / "model").score(*customers(seed=1)[:2]) > 0.8
    with at_step(None) as steps:
        run(f"{TRAIN} --no-ablate")
    n_steps, whole = next(steps), weights(home / "model")
    with at_step(n_steps - 20):
        assert "four fifths" in run(TRAIN, fails=True).err
    assert weights(home / "model") == whole != weights(home / "model/interrupted")
    with at_step(n_steps + 20):
        assert "complete, but has no ledger" in run(f"{TRAIN} --out again", fails=True).err
    assert weights(home / "again") == whole


def test_ctrl_c_in_python_keeps_a_model_and_reaches_the_caller(at_step):
    model = leanfit.LeanClassifier(**QUICK | {"effort": "default"})
    with at_step(30), pytest.raises(KeyboardInterrupt), pytest.warns(UserWarning, match="interrupted"):
        model.fit(X, Y)
    assert model.score(X, Y) > 0.8 and signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_full_disk_during_a_save_leaves_the_old_model(tmp_path):
    old, new = (leanfit.LeanClassifier(**QUICK | {"random_state": seed}).fit(X, Y) for seed in (0, 1))
    old.save(tmp_path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        with pytest.raises(leanfit.ModelFileError, match="Cannot write"):
            new.save(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert np.array_equal(leanfit.load(tmp_path).predict_proba(X), old.predict_proba(X))


def test_a_kill_at_any_moment_leaves_the_old_model_or_the_new(run, home):
    """Every other kill waits for the save to begin, which a moment picked by the clock would nearly always miss."""
    line, rng, started = f"{TRAIN} --no-ablate", np.random.default_rng(0), time.monotonic()
    command, found = [sys.executable, "-m", "leanfit", *line.split()], []
    subprocess.run([*command, "--out", "new"], cwd=home, check=True, capture_output=True)
    seconds = time.monotonic() - started
    run(f"{line} --out old --seed 1")
    for number in range(int(os.environ.get("LEANFIT_KILLS", 1))):
        leanfit.load(home / "old").save(home / "model")
        before = set(os.listdir(home / "model")) | {".checkpoints"}  # noqa: PTH208
        with subprocess.Popen(command, cwd=home, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            while number % 2 == 0 and process.poll() is None and set(os.listdir(home / "model")) <= before:  # noqa: PTH208
                time.sleep(0.0002)
            time.sleep(rng.uniform(0, seconds if number % 2 else 0.01))
            process.kill()
        assert len(leanfit.load(home / "model").predict(X)) == len(X)
        found.append({weights(home / name): name for name in ("old", "new")}[weights(home / "model")])
    print({name: found.count(name) for name in set(found)})
