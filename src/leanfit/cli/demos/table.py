"""Train on the Wisconsin breast cancer table (Wolberg, Street and Mangasarian), which scikit-learn ships."""

from pathlib import Path

from sklearn.datasets import load_breast_cancer

from leanfit.cli.choosing import Wishes
from leanfit.cli.inputs import Roles
from leanfit.cli.printing import say
from leanfit.cli.tables import table_material
from leanfit.cli.train import train_on
from leanfit.data.files import ReadOptions, write_table
from leanfit.storage.folder import check_destination


def run(out: Path) -> None:
    data, path = load_breast_cancer(as_frame=True), out / "breast_cancer.csv"
    check_destination(out / "model")
    out.mkdir(parents=True, exist_ok=True)
    write_table(data.data.assign(diagnosis=data.target_names[data.target]), path)
    say(f"leanfit train {path} --target diagnosis --out {out / 'model'}\n")
    wishes = Wishes({"random_state": 0})
    material = table_material(str(path), None, None, ReadOptions(), Roles(["diagnosis"]), wishes)
    train_on(material, wishes, out / "model", as_json=False)
