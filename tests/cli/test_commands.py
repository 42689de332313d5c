import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score
from tables import customers

import leanfit

QUICK = "--effort fast --no-ablate"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for name, (rows, seed) in {"train": (1300, 0), "new": (300, 1)}.items():
        X, label, number = customers(rows, seed)
        frame = X.assign(id=[f"{row:05}" for row in range(rows)], churned=label, spend=number)
        frame.to_csv(folder / f"{name}.csv", index=False)
    return folder


@pytest.fixture
def model(run, home):
    if not (home / "model").exists():
        (home / "result.json").write_text(run("train train.csv --target Churned --drop spend --effort fast --json").out)
    return json.loads((home / "result.json").read_text())


def read(path):
    return pd.read_csv(path, keep_default_na=False, na_values=[""], dtype={"id": str})


def test_train_scores_beside_baselines_and_writes_the_report(model, home):
    assert model["task"] == "binary" and model["scored_rows"] == 260 and model["score"]["auc"] > 0.9
    assert model["score"]["log_loss"] < 0.6 * model["baselines"]["constant"]["log_loss"]
    assert model["columns"]["id"].startswith("left out") and model["columns"]["joined"] == "date"
    assert "bagging" in [gain["regularizer"] for gain in model["ledger"]["gains"]] and not model["warnings"]
    assert "early stopping" in (home / "model/report.html").read_text()


def test_predict_matches_columns_by_name_and_evaluate_agrees(run, model, home):
    new = read(home / "new.csv")
    new[new.columns[::-1]].drop(columns="churned").rename(columns=str.upper).to_csv(
        home / "other.csv", sep=";", decimal=",", index=False
    )
    run("predict model other.csv --out out.csv --keep id")
    out = pd.read_csv(home / "out.csv", dtype={"ID": str})
    assert (
        out.columns.tolist() == ["ID", "prediction", "probability_no", "probability_yes"]
        and out.ID.tolist() == new.id.tolist()
    )
    estimator = leanfit.load(home / "model")
    np.testing.assert_allclose(out.iloc[:, 2:], estimator.predict_proba(new[estimator.feature_names_in_]), atol=1e-6)
    score = json.loads(run("evaluate model new.csv --json").out)["score"]
    assert score["log_loss"] == pytest.approx(log_loss(new.churned, out.iloc[:, 2:]), rel=1e-4)
    assert score["auc"] == pytest.approx(roc_auc_score(new.churned, out.probability_yes), rel=1e-4)


def test_a_number_from_parquet_with_a_test_file_and_missing_targets(run, home):
    frame = read(home / "train.csv")
    frame.assign(spend=frame.spend.mask(frame.index < 7)).to_parquet(home / "train.parquet")
    result = json.loads(
        run(f"train train.parquet --target spend --drop churned,id --test new.csv --out spend --json {QUICK}").out
    )
    assert result["rows_without_target"] == 7 and result["scored_rows"] == 300 and result["score"]["r2"] > 0.9
    assert json.loads(run("evaluate spend new.csv --json").out)["score"] == pytest.approx(result["score"])
    run("predict spend new.csv --interval 0.9 --out spend.parquet")
    out = pd.read_parquet(home / "spend.parquet")
    assert read(home / "new.csv").spend.between(out.low, out.high).mean() == pytest.approx(0.9, abs=0.06)


def test_distill_and_export(run, model, home):
    result = json.loads(run("distill model train.csv --sparsity 0.9 --test new.csv --out small --json").out)
    assert json.loads(run("evaluate small new.csv --json").out)["score"]["log_loss"] == pytest.approx(result["loss"][1])
    assert "small_run.py" in run("export small small.onnx").out and (home / "small.schema.json").exists()
    assert "would replace the bag" in run("distill model train.csv --out model", fails=True).err


def test_several_targets_with_auxiliary_and_unlabelled_rows(run, home):
    line = "train train.csv --target churned --target spend --auxiliary noise --unlabeled new.csv"
    result = json.loads(run(f"{line} --effort fast --out both --json").out)
    assert result["score"]["churned"]["auc"] > 0.9 and result["score"]["spend"]["r2"] > 0.9
    assert {"sharing, for spend", "auxiliary targets", "unlabelled rows"} <= {
        gain["regularizer"] for gain in result["ledger"]["gains"]
    }
    page = (home / "both/report.html").read_text()
    assert "Confusion matrix" in page and "The wildest rows" in page
    read(home / "new.csv").drop(columns="noise").to_csv(home / "without.csv", index=False)
    assert run("predict both without.csv").out.splitlines()[0].split(",")[::3] == [
        "churned_prediction",
        "spend_prediction",
    ]
    assert json.loads(run("evaluate both without.csv --json").out)["score"]["spend"]["r2"] > 0.9


def test_a_bag_of_named_members(run):
    line = "train train.csv --target churned --drop spend --members net,linear,svm,tree --combine selector"
    assert "selector, over the mean" in run(f"{line} --effort fast --out mixed").out
    assert json.loads(run("evaluate mixed new.csv --json").out)["score"]["accuracy"] > 0.82


def test_threshold_and_positive_are_saved(run):
    line = f"train train.csv --target churned --drop spend --positive NO --threshold recall=0.98 --out strict {QUICK}"
    assert "The answer is 'no' from a probability of 0.1" in run(line).out
    assert json.loads(run("evaluate strict new.csv --json").out)["score"]["recall"] > 0.92


def test_a_model_saved_from_python_predicts_from_a_file(run, home):
    X, label, _ = customers(300, 1)
    estimator = leanfit.LeanClassifier(effort="fast").fit(X, label)
    estimator.save(home / "python")
    assert [line.split(",")[0] for line in run("predict python new.csv").out.splitlines()[1:]] == estimator.predict(
        X
    ).tolist()


def test_leaks_and_repeated_subjects_are_pointed_out(run, home):
    rng = np.random.default_rng(0)
    subject = np.arange(1500) // 25
    frame = pd.DataFrame(rng.normal(size=(60, 3))[subject], columns=["height", "weight", "age"]).assign(patient=subject)
    frame.assign(pulse=rng.normal(size=1500), ill=rng.integers(2, size=60)[subject]).to_csv(
        home / "visits.csv", index=False
    )
    assert "--group" in run(f"train visits.csv --target ill --out visits {QUICK}").err
    grouped = json.loads(run(f"train visits.csv --target ill --group patient --out visits --json {QUICK}").out)
    assert grouped["score"]["log_loss"] > 0.6 and grouped["columns"]["patient"] == "groups"
    frame = read(home / "train.csv")
    frame.assign(refund=frame.churned.str.upper()).to_csv(home / "leaky.csv", index=False)
    assert "'refund' gives churned away" in run(f"train leaky.csv --target churned --out leaky {QUICK}").err


@pytest.mark.parametrize(
    ("content", "line", "message"),
    [
        (None, "train trian.csv --target y", "train.csv"),
        (None, "train train.csv --target chruned", "Did you mean 'churned'"),
        (None, "train train.csv --target spend --threshold 0.3", "need two classes"),
        (None, "train train.csv --target churned --metric rmse", "metric must be"),
        (None, "train train.csv --target churned --out .", "not a leanfit model"),
        (None, "predict model new.csv --out new.csv", "would replace the input"),
        (None, "predict modle new.csv", "Did you mean 'model'"),
        (None, "train train.csv --target churned --test train.csv", "test rows are training rows"),
        (None, "demo nothing", "no demo"),
        ("a,y\n", "train bad.csv --target y", "no data rows"),
        ("a,y\n1,u\n2,u\n3,u\n", "train bad.csv --target y", "only one class"),
        ("a,y\n1,0.5\n2,inf\n3,1.5\n", "train bad.csv --target y", "line 3"),
        ("a,y\n1,u\n2,v\n", "train bad.csv --target y", "3 or more rows"),
        ("age,plan\n30,plus\n", "predict model bad.csv", "joined"),
        ("age,plan,member,joined,noise,churned\n30,plus,True,2020-01-01,0,maybe\n", "evaluate model bad.csv", "line 2"),
    ],
)
def test_bad_input_gets_one_message_and_harms_nothing(run, model, home, content, line, message):
    (home / "bad.csv").write_text(content or "")
    before = {path: path.read_bytes() for path in (*home.glob("model/*"), home / "new.csv")}
    error = run(line, fails=True).err
    assert message in error and error.count("Error:") == 1
    assert before == {path: path.read_bytes() for path in before}


def test_control_codes_in_a_name_do_not_reach_the_terminal(run, home):
    frame = read(home / "train.csv").rename(columns={"age": "[red]age\x1b[2J"})
    frame.to_csv(home / "codes.csv", index=False)
    printed = run(f"train codes.csv --target spend --out codes {QUICK}").out
    assert "[red]age" in printed and "\x1b" not in printed


@pytest.mark.parametrize(
    ("arguments", "unloaded"), [("--help", "torch numba pandas"), ("predict model new.csv", "sklearn matplotlib")]
)
def test_start_up_loads_no_more_than_it_needs(model, home, arguments, unloaded):
    command = [sys.executable, "-X", "importtime", "-m", "leanfit", *arguments.split()]
    result = subprocess.run(command, cwd=home, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "leanfit" in loaded and not loaded & set(unloaded.split())
