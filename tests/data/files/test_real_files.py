"""Public data sets, read from the folder that LEANFIT_DATA names."""

import json
import os
from pathlib import Path

import pandas as pd
import pytest

from leanfit.data.files import read_table
from leanfit.errors import DataError

pytestmark = pytest.mark.skipif("LEANFIT_DATA" not in os.environ, reason="LEANFIT_DATA is not set")
DATA = Path(os.environ.get("LEANFIT_DATA", "."))
NEEDS_OPTION = {"diagnosis.data": {"categorical": ["0"]}}


def test_clean_tables_agree_with_pandas():
    paths = sorted(DATA.glob("tables/*.csv.gz"))
    assert paths
    for path in paths:
        expected = pd.read_csv(path, keep_default_na=False, na_values=[""])
        for name in expected.select_dtypes(exclude="number"):
            expected[name] = expected[name].map(lambda cell: str(cell).strip(), na_action="ignore")
        pd.testing.assert_frame_equal(read_table(path), expected, obj=path.name)


def test_awkward_files_have_their_stated_shape():
    for name, about in json.loads((DATA / "raw/index.json").read_text()).items():
        options = NEEDS_OPTION.get(name, {})
        for option in options:
            with pytest.raises(DataError, match=f"--{option}"):
                read_table(DATA / "raw" / name)
        assert read_table(DATA / "raw" / name, **options).shape == (about["rows"], about["columns"]), name
