import hashlib
import os
import tempfile
from pathlib import Path

# numba's cache misses edits to a kernel's helpers in other files, so key it on all of them.
_KERNELS = sorted((Path(__file__).parents[1] / "src/leanfit/kernels").glob("*.py"))
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _KERNELS)).hexdigest()[:12]
os.environ.setdefault("NUMBA_CACHE_DIR", str(Path(tempfile.gettempdir()) / f"leanfit-kernels-{_DIGEST}"))
