"""Which rows each step trains on."""

from collections.abc import Iterator
from itertools import count

import numpy as np


def batches_per_epoch(n_rows: int, batch_size: int) -> int:
    return max(-(-n_rows // batch_size), 1)


def shuffled_batches(rows: np.ndarray, batch_size: int, seed: int, start: int = 0) -> Iterator[np.ndarray]:
    """Near-equal batches without end, from step `start` on. Each epoch's order depends on the seed alone."""
    per_epoch = batches_per_epoch(len(rows), batch_size)
    first_epoch, skipped = divmod(start, per_epoch)
    for epoch in count(first_epoch):
        order = np.random.default_rng([seed, epoch]).permutation(rows)
        for batch in range(skipped if epoch == first_epoch else 0, per_epoch):
            yield order[batch * len(rows) // per_epoch : (batch + 1) * len(rows) // per_epoch]
