import pytest

from leanfit.data.files import ReadOptions, open_table


@pytest.fixture
def read(tmp_path):
    """Open text or bytes as a file. Keywords go to `ReadOptions` or to `open_table`."""

    def read(content, name="table.csv", **keywords):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        options = {key: keywords.pop(key) for key in list(keywords) if hasattr(ReadOptions, key)}
        return open_table(path, ReadOptions(**options), **keywords)

    return read
