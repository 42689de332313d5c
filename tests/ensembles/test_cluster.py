import os
import signal

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from sklearn.tree import DecisionTreeRegressor
from tables import QUICK, customers

import leanfit
from leanfit.cli.choosing import on_cluster

X, _, NUMBER = customers()


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ) as own:
        yield own


def networks():
    return leanfit.LeanRegressor(**QUICK | {"effort": "default"}, linear_member=False).fit(X, NUMBER).predict(X)


def test_processes_and_a_dask_cluster_give_the_model_of_one_machine(cluster):
    expected = networks()
    with joblib.parallel_config(backend="loky", n_jobs=2):
        np.testing.assert_array_equal(networks(), expected)
    with on_cluster(cluster.scheduler_address):
        np.testing.assert_array_equal(networks(), expected)
    with Client(cluster) as client:
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 2


def test_a_worker_killed_half_way_changes_nothing(cluster, tmp_path):
    home = os.getpid()

    class Mortal(DecisionTreeRegressor):
        def fit(self, X, y):
            if os.getpid() != home:
                (tmp_path / f"{self.random_state}.started").touch()
                if len(list(tmp_path.glob("*.started"))) >= 6 and not (tmp_path / "killed").exists():
                    (tmp_path / "killed").touch()
                    os.kill(os.getpid(), signal.SIGKILL)
            return DecisionTreeRegressor(random_state=self.random_state).fit(X, y)

    def predictions():
        return leanfit.BagRegressor(Mortal(), n_members=12, random_state=0).fit(X, NUMBER).predict(X)

    expected = predictions()
    with on_cluster(cluster.scheduler_address):
        np.testing.assert_array_equal(predictions(), expected)
    assert (tmp_path / "killed").exists()
