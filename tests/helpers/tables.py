"""Made-up tables for the tests."""

import numpy as np
import pandas as pd

QUICK = {"effort": "fast", "n_steps": 60, "hidden": (16, 16), "cv": 3, "random_state": 0}
RESAMPLED = "folds and batches are drawn by row, so a weight of 2 is not drawn as two rows would be"
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": RESAMPLED,
    "check_sample_weight_equivalence_on_sparse_data": RESAMPLED,
}


def customers(n=400, seed=0):
    """A raw frame of every kind of column, a label that depends on each, and a number that does."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.uniform(18, 80, n).round(1),
            "plan": rng.choice(["basic", "plus", "NA"], n),
            "member": rng.random(n) < 0.5,
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, n), "D"),
            "noise": rng.normal(size=n),
        }
    )
    days = (frame.joined - frame.joined.min()).dt.days
    signal = (frame.age - 50) / 10 + 2 * (frame.plan == "plus") - 1.5 * frame.member + (days - 450) / 300
    frame.loc[rng.random(n) < 0.05, "age"] = np.nan
    label = pd.Series(np.where(signal + rng.logistic(size=n) / 2 > 0, "yes", "no"), name="churned")
    return frame, label, (100 + 10 * signal + rng.normal(size=n)).rename("spend")
