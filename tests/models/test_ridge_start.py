from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from bidsapp.connectome.connectivity import correlation, to_edges
from bidsapp.models.brainnetcnn import BrainNetCNN, BrainNetCNNRegressor
from bidsapp.models.depressiongraph import DepressionGraph
from bidsapp.models.dynamic import DynamicRun
from bidsapp.models.linear import Linear, LinearRegressor, fit_ridge
from bidsapp.models.ridge_start import ridge_start
from bidsapp.models.targets import Targets
from tests.cohorts import signals_with

LABELS = np.arange(160) % 2
SIGNALS = signals_with({(0, 1, 2, 3): 0.4 * LABELS}, regions=30)
EDGES = to_edges(correlation(SIGNALS)).astype(np.float32)
RUNS = [
    replace(DynamicRun.from_signals(run, 20), connectivity=edges) for run, edges in zip(SIGNALS, EDGES, strict=True)
]
UNTRAINED = {"epochs": 1, "rate": 1e-12}


def agreement(network, ridge, X, y=LABELS):
    """The correlation of their scores of people whom neither saw."""
    ours = network.fit(X[:100], y[:100]).raw_score(X[100:])
    return np.corrcoef(ours, ridge.fit(EDGES[:100], y[:100]).raw_score(EDGES[100:]))[0, 1]


@pytest.mark.parametrize(("kind", "X"), [(BrainNetCNN, EDGES), (DepressionGraph, RUNS)], ids=["brainnet", "graph"])
def test_before_training_a_network_scores_as_the_ridge_does(kind, X):
    assert agreement(kind(**UNTRAINED), Linear(), X) > 0.95
    assert abs(agreement(kind(init="random", **UNTRAINED), Linear(), X)) < 0.5


def test_so_does_a_regressor():
    assert agreement(BrainNetCNNRegressor(**UNTRAINED), LinearRegressor(), EDGES, 50.0 - 9 * LABELS) > 0.95


@pytest.mark.parametrize(("kind", "X"), [(BrainNetCNN, EDGES), (DepressionGraph, RUNS)], ids=["brainnet", "graph"])
def test_every_layer_is_then_trained(kind, X):
    start = kind(**UNTRAINED).fit(X, LABELS).module_.state_dict()
    trained = kind().fit(X, LABELS).module_
    unmoved = {name for name, value in trained.named_parameters() if (value - start[name]).abs().max() < 1e-6}
    assert unmoved <= {"dense.0.bias", "dense.4.bias"}  # Batch norm cancels these.


def test_a_network_that_cannot_hold_a_ridge_gets_the_longer_training():
    assert DepressionGraph(readout="gcn").effort == DepressionGraph(init="random").effort != DepressionGraph().effort


def test_the_scores_of_scans_that_are_left_out_equal_those_of_refitting():
    random = np.random.default_rng(0)
    X = random.standard_normal((12, 40)).astype(np.float32)
    y = random.standard_normal(12)
    weights = random.uniform(0.5, 2, 12)
    ridge = fit_ridge(X, Targets(y, weights, np.zeros(12), continuous=True), penalty=0.5)
    np.testing.assert_allclose(ridge.scores, (X - ridge.mean) @ ridge.coefficients + ridge.intercept, atol=1e-5)
    features = (X - X.mean(axis=0)) / X.std(axis=0)
    values = weights / weights.mean() * (y - np.average(y, weights=weights))
    for scan in range(12):
        others = np.arange(12) != scan
        refitted = Ridge(0.5 * 40).fit(features[others], values[others])
        expected = refitted.predict(features[[scan]])[0] - values[others].mean()
        assert ridge.left_out[scan] == pytest.approx(expected, abs=1e-4)


def test_constant_edges_give_a_start_with_no_weights():
    targets = Targets(LABELS, np.ones(160), np.zeros(160), continuous=False)
    start = ridge_start(np.ones((160, 6), np.float32), targets)
    assert not start.weights.any()
    assert np.isfinite(BrainNetCNN().fit(np.ones((160, 6)), LABELS).raw_score(np.ones((2, 6)))).all()
