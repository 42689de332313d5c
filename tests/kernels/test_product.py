import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from leanfit.kernels.compile import HAS_BF16, kernel
from leanfit.kernels.product import LEFT_TRANSPOSED, PLAIN, RIGHT_TRANSPOSED, multiply, scratch_floats

GUARD = 12345.0


def _call(a, b, c, m, k, n, form, bf16, scratch):
    multiply(a, b, c, m, k, n, form, bf16, scratch)


call = kernel(_call)


@pytest.mark.parametrize("bf16", [False, True][: 1 + HAS_BF16])
@pytest.mark.parametrize("form", [PLAIN, LEFT_TRANSPOSED, RIGHT_TRANSPOSED])
def test_every_shape_agrees_with_torch_and_stays_inside_its_memory(form, bf16):
    rng = np.random.default_rng(0)
    for m, k, n in [(1, 1, 1), (7, 0, 3), (6, 2, 64), *rng.integers(1, 150, (40, 3)).tolist()]:
        a, b = torch.randn(m, k), torch.randn(k, n)
        left = a.T.contiguous() if form == LEFT_TRANSPOSED else a
        right = b.T.contiguous() if form == RIGHT_TRANSPOSED else b
        room = 2 * scratch_floats(max(m, k, n), max(m, k, n))
        out, scratch = torch.full((m * n + 64,), GUARD), torch.full((room + 64,), GUARD)
        call(left.data_ptr(), right.data_ptr(), out.data_ptr(), m, k, n, form, bf16, scratch.data_ptr())
        expected = a.bfloat16().float() @ b.bfloat16().float() if bf16 else a @ b
        torch.testing.assert_close(out[: m * n].view(m, n), expected, atol=0.06 if bf16 else 1e-4, rtol=0)
        assert (out[m * n :] == GUARD).all() and (scratch[room:] == GUARD).all()


FOLDERS = [Path(__file__).parent, Path(__file__).parents[1] / "sparse"]
NARROW_TARGETS = {"AVX2": ("haswell", "+avx,+avx2,+fma"), "four lanes, as on Arm": ("x86-64", "+sse2")}


@pytest.mark.skipif(not HAS_BF16, reason="this CPU is a narrow target itself")
@pytest.mark.parametrize("target", NARROW_TARGETS)
def test_narrower_cpus(target):
    name, features = NARROW_TARGETS[target]
    environment = os.environ | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    command = [sys.executable, "-m", "pytest", "-q", *FOLDERS, "-k", "agrees"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
