import json

import pandas as pd
import pytest
from drawings import save_folder, stripes


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    for place, (n, seed) in {"photos/train": (130, 0), "photos/test": (40, 1), "new": (6, 2)}.items():
        x, y = stripes(n, seed)
        y[0] = "upright"
        save_folder(folder / place, x, [f"<b>{label}" for label in y])
    for place in ("photos/train/<b>level", "new"):
        (folder / place / "broken.jpg").write_bytes(b"no")
    return folder


def test_from_a_folder_to_predictions(run, home):
    result = json.loads(run("train photos --out cats --epochs 6 --no-flip --json").out)
    assert (result["rows"], result["scored_rows"]) == (130, 40) and result["score"]["accuracy"] > 0.85
    assert "broken.jpg was left out" in result["warnings"][0]
    assert {"flips", "weight decay"} <= {gain["regularizer"] for gain in result["ledger"]["gains"]}
    page = (home / "cats/report.html").read_text()
    assert page.count("data:image/png") > 24 and "000.png" in page and "<b>level" not in page
    assert json.loads(run("evaluate cats photos --json").out)["score"] == pytest.approx(result["score"])
    run("predict cats new --out predictions.csv")
    frame = pd.read_csv(home / "predictions.csv")
    assert len(frame) == 7 and frame.dropna(subset="problem").file.tolist() == ["new/broken.jpg"]
    assert frame.prediction.isna().sum() == 1
    assert "Agreement" in run("distill cats photos/test --out small --sparsity 0.5").out
    run("export small small.onnx")
    assert "--keep is for tables" in run("predict cats new --keep id", fails=True).err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train photos --target y", "--target needs a file"),
        ("train fotos", "no file or folder"),
        ("train photos/test/<b>level", "a folder of pictures for each class"),
        ("train photos/test --test photos/test", "Every train picture is also"),
        ("train photos --out photos", "not a leanfit model"),
    ],
)
def test_mistakes_are_named(run, line, message):
    assert message in run(line, fails=True).err
