"""Limits under a cap on memory and time, and prediction from threads, processes and a read-only install."""

import gzip
import os
import shutil
import struct
import subprocess
import sys
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
from drawings import stripes
from tables import customers

import leanfit

RELEASED = Path(__file__).parents[1] / "storage/released"
CAPPED = """
import pathlib, re, resource, sys
import numpy as np, leanfit
from leanfit.data.pictures.decoding import decode
leanfit.load, leanfit.read_table("small.csv")
used = 1024 * int(re.search(r"VmData:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
resource.setrlimit(resource.RLIMIT_DATA, (used + 2**30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(resource.getrusage(0).ru_utime) + 30,) * 2)
for call in sys.argv[1:]:
    try:
        eval(call)
    except leanfit.LeanfitError as error:
        print(error)
"""


def huge_png(side):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(1000))) + chunk(b"IEND", b"")


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is set from /proc")
def test_what_is_past_a_limit_is_refused_within_a_gigabyte_and_seconds(tmp_path):
    files = {
        "small.csv": b"a,b\n1,2\n",
        "wide.csv": (b"1," * 200_000 + b"\n") * 3,
        "long-cell.csv": b"a,b\n1," + b"x" * 5_000_000 + b"\n",
        "ragged.csv": b"a,b\n" + b"1,2\n" * 100_000 + b"1," * 40_000,
        "deep.jsonl": b'{"a":' * 100_000 + b"1" + b"}" * 100_000,
        "bomb.csv.gz": gzip.compress(b"1,2\n" * 2**22) * 400,
        "huge.png": huge_png(60_000),
        "large.png": huge_png(12_500),
        "model.json": b'{"format": "leanfit model", "content": ' + b"[" * 100_000,
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    with zipfile.ZipFile(tmp_path / "far.xlsx", "w") as book:
        book.writestr("xl/workbook.xml", "")
        book.writestr("xl/worksheets/sheet1.xml", '<c r="XFD1048576"><v>1</v></c>')
    refusals = {
        "leanfit.read_table('wide.csv')": "limit is 50,000",
        "leanfit.read_table('long-cell.csv')": "131,072 characters",
        "leanfit.read_table('ragged.csv')": "limit is 500,000,000",
        "leanfit.read_table('deep.jsonl')": "Line 1",
        "leanfit.read_table('bomb.csv.gz')": "bytes, unpacked",
        "leanfit.read_table('far.xlsx')": "limit is 500,000,000",
        "decode('huge.png', (0, 255), 64)": "150,000,000 pixels",
        "decode('large.png', (0, 255), 64)": "150,000,000 pixels",
        "leanfit.load('.')": "damaged",
        "leanfit.LeanClassifier().fit(np.zeros((9000, 2)), np.arange(9000))": "limit is 2,000",
        "leanfit.LeanClassifier().fit(np.zeros((2, 2_000_000)), [0, 1])": "limit is",
    }
    ran = subprocess.run([sys.executable, "-c", CAPPED, *refusals], cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    for message, wanted in zip(ran.stdout.splitlines(), refusals.values(), strict=True):
        assert wanted in message


def test_threads_and_worker_processes_predict_alike():
    table = customers(300)[0].assign(shop="1")
    cases = [(leanfit.LeanClassifier(effort="fast").fit(table, table.age > 50), table)]
    cases.append((leanfit.load(RELEASED / "pictures"), stripes(40)[0]))
    with joblib.Parallel(2) as workers, ThreadPoolExecutor(8) as threads:
        for model, X in cases:
            wanted = model.predict_proba(X)
            in_workers = workers(joblib.delayed(model.predict_proba)(X) for _ in range(2))
            for found in (*threads.map(model.predict_proba, [X] * 24), *in_workers):
                np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_an_install_with_nowhere_to_write_still_predicts(tmp_path):
    """Files stand where the caches' folders would go, which stops even the superuser."""
    copy = shutil.copytree(Path(leanfit.__file__).parent, tmp_path / "leanfit", ignore=lambda *_: ["__pycache__"])
    for folder in {path.parent for path in copy.rglob("*.py")}:
        (folder / "__pycache__").touch()
    nowhere = str(copy / "__init__.py")
    places = {"HOME": nowhere, "XDG_CACHE_HOME": nowhere, "NUMBA_CACHE_DIR": nowhere, "PYTHONPATH": str(tmp_path)}
    command = [sys.executable, "-m", "leanfit", "predict", RELEASED / "classifier", RELEASED / "rows.csv"]
    printed = subprocess.run(command, env=os.environ | places, capture_output=True, text=True, check=True).stdout
    assert len(printed.splitlines()) == 5 and not list(tmp_path.rglob("*.nbi"))
