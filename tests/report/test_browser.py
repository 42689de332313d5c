"""The report as Chromium builds it, in frames as wide as a phone."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest
from sample_reports import binary, regression, saying

from leanfit.report.page import render

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
MARKUP = "\"'></title></style></svg><img src=x.png><script>1</script><b>$\\frac{$ 日本語 &amp; {{ 7 }}" + "W" * 90
PLAIN = "X" * len(MARKUP)
WIDTH = 360
INSPECT = """
onload = () => {
  document.body.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(frame => {
    const page = frame.contentDocument, elements = [...page.querySelectorAll("*")];
    return {
      elements: elements.map(element => [element.localName, ...element.getAttributeNames()]),
      attributes: elements.flatMap(element => [...element.attributes].map(each => [each.name, each.value])),
      css: [...page.querySelectorAll("style")].map(style => style.textContent).join(),
      text: page.title + page.body.textContent,
      width: page.documentElement.scrollWidth,
      plots: [...page.querySelectorAll("svg")].map(svg => svg.getBoundingClientRect().height),
    };
  }));
};
"""

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """Three pages full of markup, the same three in plain words, and two realistic ones."""
    folder = tmp_path_factory.mktemp("browser")
    frames = "".join(
        f'<iframe width="{WIDTH}" srcdoc="{html.escape(render(report))}"></iframe>'
        for report in [*saying(MARKUP), *saying(PLAIN), binary(), regression()]
    )
    harness = folder / "frames.html"
    harness.write_text(f'<meta charset="utf-8"><script>{INSPECT}</script>{frames}', encoding="utf-8")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        f"--user-data-dir={folder / 'profile'}",
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = [CHROMIUM, *flags, "--dump-dom", harness.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))


def test_users_markup_stays_text(pages):
    for marked, plain in zip(pages[:3], pages[3:6], strict=True):
        assert marked["elements"] == plain["elements"]
        assert marked["text"].count(MARKUP) == plain["text"].count(PLAIN) > 15


def test_nothing_refers_outside_the_page(pages):
    for page in pages:
        tags = {element[0] for element in page["elements"]}
        assert not tags & {"script", "link", "img", "image", "iframe", "object", "embed", "base", "form"}
        assert not re.search(r"url\(|@import", page["css"])
        for name, value in page["attributes"]:
            assert not re.search(r"//|url\((?!#)", value)
            assert value.startswith("#") or not name.endswith(("href", "src", "srcset"))


def test_pages_fit_a_phone_and_show_their_plots(pages):
    assert [page["width"] <= WIDTH for page in pages] == [True] * 8
    assert [sum(height > 150 for height in page["plots"]) for page in pages] == [3] * 6 + [4] * 2
