"""Each model against a planted truth: what it learns, what it must not learn, and where its maps point."""

from functools import cache

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import ttest_ind
from sklearn.metrics import roc_auc_score

from bidsapp.connectome.connectivity import correlation, fisher_z, to_edges
from bidsapp.core.options import Training
from bidsapp.models.base import Validation
from bidsapp.models.dynamic import DynamicRun
from bidsapp.models.registry import choose_models
from bidsapp.models.state import load_state, restore, save_state, state_of

EXPORTED = ["linear", "cpm", "brainnetcnn", "depressiongraph"]
PEOPLE, REGIONS, PLANTED = 240, 12, {0, 1, 2}
CRITICAL_T = 3.3  # p = 0.05 after Bonferroni's correction for five maps of twelve regions
TRAIN, TEST = slice(0, 160), slice(160, None)
LEVEL = np.random.default_rng(0).random(PEOPLE)  # How strongly the planted regions share a source.
LABELS = (LEVEL > 0.5).astype(int)


@cache
def inputs(dynamic):
    random = np.random.default_rng(1)
    signals = random.standard_normal((PEOPLE, 100, REGIONS))
    signals[:, :, :3] += 1.2 * LEVEL[:, None, None] * random.standard_normal((PEOPLE, 100, 1))
    if dynamic:
        return [DynamicRun.from_signals(run, window=30) for run in signals]
    return fisher_z(to_edges(correlation(signals)))


def untrained(name, continuous=False):
    (model,) = choose_models(Training(models=(name,)))
    estimator = model.make(continuous=continuous)
    if model.is_network:
        estimator.set_params(epochs=8, rate=5e-3)
    return estimator, inputs(model.reads_windows)


@cache
def trained(name, continuous=False):
    estimator, X = untrained(name, continuous)
    y = 100 + 30 * LEVEL if continuous else LABELS
    return estimator.fit(X[TRAIN], y[TRAIN]), X


def t_map(explanation, labels):
    return ttest_ind(explanation.evidence[labels == 1], explanation.evidence[labels == 0]).statistic


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("name", EXPORTED)
def test_planted_regions_top_every_signed_map(name, continuous):
    estimator, X = trained(name, continuous)
    explanations = estimator.explain(X[TEST])
    assert explanations
    for method, explanation in explanations.items():
        t = t_map(explanation, LABELS[TEST])
        assert set(np.argsort(np.nan_to_num(-t))[:3]) == PLANTED, method
        assert t[:3].max() > CRITICAL_T, method
        np.testing.assert_allclose(explanation.regions.sum(axis=1), 1)


@pytest.mark.parametrize("name", EXPORTED)
def test_coin_flips_pass_a_test_no_more_often_than_its_level(name):
    t_values = []
    for coins in np.random.default_rng(2).integers(2, size=(6, PEOPLE)):
        estimator, X = untrained(name)
        explanations = estimator.fit(X[TRAIN], coins[TRAIN]).explain(X[TEST])
        t_values += [t_map(explanation, coins[TEST]) for explanation in explanations.values()]
    assert np.mean(np.array(t_values) > 2) < 0.1  # The level is 0.025.


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("name", EXPORTED)
def test_integrated_gradients_add_up_to_the_score(name, continuous):
    estimator, X = trained(name, continuous)
    scores, explanation = estimator.raw_score(X[TEST]), estimator.explain(X[TEST])["ig"]
    unexplained = scores - explanation.evidence.sum(axis=1)
    # DepressionGraph's path leaves a scan's graphs as they are, and they carry some of the score.
    assert unexplained.std() < (0.5 if name == "depressiongraph" else 0.15) * scores.std()
    if name == "depressiongraph":
        scans, _, crop_scores = explanation.stretches.T
        means = np.bincount(scans.astype(int), crop_scores) / np.bincount(scans.astype(int))
        np.testing.assert_allclose(means, scores, atol=1e-3)
    else:
        np.testing.assert_allclose(explanation.edge_evidence.sum(axis=1), explanation.evidence.sum(axis=1), atol=1e-3)


@pytest.mark.parametrize("name", EXPORTED)
def test_a_planted_score_is_predicted_in_its_units(name):
    estimator, X = trained(name, continuous=True)
    assert estimator.score(X[TEST], 100 + 30 * LEVEL[TEST]) > 0.5


@pytest.mark.parametrize("name", EXPORTED)
def test_an_offset_keeps_a_model_from_learning_the_confound(name):
    """The level is a confound here: the label depends on the brain only through it."""
    log_odds = 6 * (LEVEL - 0.5)
    aucs = np.zeros(2)
    for draw in np.random.default_rng(3).random((3, PEOPLE)):
        labels = draw < expit(log_odds)
        for index, offset in enumerate((np.zeros(PEOPLE), log_odds)):
            estimator, X = untrained(name)
            validation = Validation(X[TEST], labels[TEST], offset[TEST])
            estimator.fit(X[TRAIN], labels[TRAIN], offset=offset[TRAIN], validation=validation)
            aucs[index] += roc_auc_score(LABELS[TEST], estimator.raw_score(X[TEST])) / 3
    assert aucs[0] > 0.75
    assert abs(aucs[1] - 0.5) < 0.2


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("name", EXPORTED)
def test_a_stored_model_scores_as_before(name, continuous, tmp_path):
    estimator, X = trained(name, continuous)
    save_state(tmp_path / "state", state_of(estimator))
    restored = restore(untrained(name, continuous)[0], load_state(tmp_path / "state"))
    np.testing.assert_array_equal(restored.raw_score(X[TEST]), estimator.raw_score(X[TEST]))
