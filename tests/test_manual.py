"""The manual's examples run as they are printed."""

import re
import runpy
import sys
import textwrap
from pathlib import Path
from types import ModuleType

import pytest
from drawings import save_folder, stripes

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^( *)```(python|sh)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
WITH_CODE = [page for page in PAGES if "```python" in page.read_text(encoding="utf-8")]


@pytest.fixture
def home(tmp_path):
    return tmp_path


def test_the_example_on_cats(tmp_path, capsys):
    for part, seed in (("train", 0), ("test", 1)):
        pictures, labels = stripes(30, seed)
        save_folder(tmp_path / part, pictures, ["cat" if label == "level" else "dog" for label in labels])
    runpy.run_path(ROOT / "examples/cats.py")["main"](tmp_path)
    assert len(re.findall(r"% right on 30 unseen", capsys.readouterr().out)) == 2


@pytest.mark.parametrize("page", WITH_CODE, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_a_pages_examples_run(page, tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    # Dataclasses and pickle look a class's module up by name.
    module = ModuleType("manual_page")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    text = page.read_text(encoding="utf-8")
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == text.count("```python") + text.count("```sh")
    for block in blocks:
        if block[2] == "sh":
            for line in block[3].splitlines():
                run(line.removeprefix("leanfit "))
            continue
        # Blank lines make a traceback's line numbers those of the page.
        source = "\n" * text.count("\n", 0, block.start(3)) + textwrap.dedent(block[3])
        exec(compile(source, str(page), "exec"), vars(module))


@pytest.mark.parametrize("page", sorted((ROOT / "docs/methods").glob("*.md")), ids=lambda page: page.name)
def test_method_pages_have_one_form(page):
    assert re.findall(r"^## (.*)", page.read_text(encoding="utf-8"), re.MULTILINE) == [
        "What it does",
        "The formula",
        "The lines to add",
        "Starting values",
        "What it costs",
        "What it bought",
    ]
