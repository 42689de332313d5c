import hashlib
import os
import sys
import tempfile
from pathlib import Path

import pytest

# numba's cache misses edits to a kernel's helpers in other files, so key it on all of them.
_KERNELS = sorted((Path(__file__).parents[1] / "src/leanfit/kernels").glob("*.py"))
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _KERNELS)).hexdigest()[:12]
os.environ.setdefault("NUMBA_CACHE_DIR", str(Path(tempfile.gettempdir()) / f"leanfit-kernels-{_DIGEST}"))


@pytest.fixture
def run(home, monkeypatch, capsys):
    """Runs a command line in the folder that the test file's `home` fixture gives."""
    from leanfit.cli.main import main

    def run(line, fails=False):
        monkeypatch.chdir(home)
        monkeypatch.setattr(sys, "argv", ["leanfit", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capsys.readouterr()
        assert bool(ended.value.code) == fails, printed.err
        return printed

    return run
