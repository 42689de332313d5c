import importlib
import re
import sys

import pytest


@pytest.mark.parametrize(("extra", "library"), [("lightning", "lightning.pytorch"), ("huggingface", "accelerate")])
def test_a_missing_extra_names_its_install_command(extra, library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"leanfit.integrations.{extra}", raising=False)
    with pytest.raises(ImportError, match=re.escape(f'pip install ".[{extra}]"')):
        importlib.import_module(f"leanfit.integrations.{extra}")
