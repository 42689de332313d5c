import sys

import pytest

from leanfit.cli.main import main


@pytest.fixture
def run(home, monkeypatch, capsys):
    def run(line, fails=False):
        monkeypatch.chdir(home)
        monkeypatch.setattr(sys, "argv", ["leanfit", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capsys.readouterr()
        assert bool(ended.value.code) == fails, printed.err
        return printed

    return run
