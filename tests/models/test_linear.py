import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import pearsonr
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge

from bidsapp.models.cpm import CPM, CPMRegressor
from bidsapp.models.linear import Linear, LinearRegressor


def z_scores(X, training):
    return (X - training.mean(axis=0)) / training.std(axis=0)


@given(features=st.sampled_from([3, 45, 300]), weight=st.floats(0.1, 10), seed=st.integers(0, 99))
def test_linear_without_emphasis_is_scikit_learns_ridge_on_the_weighted_labels(features, weight, seed):
    random = np.random.default_rng(seed)
    X, new = 5 + random.standard_normal((2, 30, features))
    y = np.where(np.arange(30) < 11, "b", "a")
    ours = Linear(penalty=0.3, emphasis=0, class_weight={"b": weight}).fit(X, y)
    coded, weights = np.where(y == "b", 2, -2), np.where(y == "b", weight, 1)
    prior = np.average(coded, weights=weights)
    ridge = Ridge(0.3 * features).fit(z_scores(X, X), weights / weights.mean() * (coded - prior))
    shift = prior - np.average(ridge.predict(z_scores(X, X)), weights=weights)
    np.testing.assert_allclose(ours.raw_score(new), ridge.predict(z_scores(new, X)) + shift, atol=1e-4)


def test_with_a_rare_class_the_score_is_still_free_of_the_confound():
    correlations = []
    for seed in range(8):
        random = np.random.default_rng(seed)
        motion = random.standard_normal(600)
        X = random.standard_normal((600, 3000)) + 0.1 * motion[:, None] * random.standard_normal(3000)
        y = motion + random.standard_normal(600) > 1.5
        confounds = LogisticRegression(C=1e6, class_weight="balanced").fit(motion[:300, None], y[:300])
        model = Linear().fit(X[:300], y[:300], offset=confounds.decision_function(motion[:300, None]))
        correlations.append(np.corrcoef(model.raw_score(X[300:]), motion[300:])[0, 1])
    assert abs(np.mean(correlations)) < 0.1


def test_with_an_offset_linear_learns_the_first_newton_step():
    random = np.random.default_rng(0)
    X, offset, y = random.standard_normal((30, 45)), random.standard_normal(30), np.arange(30) % 2
    p = expit(offset)
    ridge = Ridge(0.3 * 45).fit(z_scores(X, X), (y - p) / np.mean(p * (1 - p)))
    ours = Linear(penalty=0.3, emphasis=0).fit(X, y, offset=offset)
    np.testing.assert_allclose(ours.raw_score(X), ridge.predict(z_scores(X, X)), atol=1e-4)


@given(features=st.sampled_from([3, 300]), seed=st.integers(0, 99))
def test_the_smoother_gives_the_scores_of_a_ridge_for_any_targets(features, seed):
    random = np.random.default_rng(seed)
    X, new = np.split(5 + random.standard_normal((40, features)), [30])
    targets = 7 + random.standard_normal((30, 4))
    expected = Ridge(2 * features).fit(z_scores(X, X), targets).predict(z_scores(new, X))
    np.testing.assert_allclose(Linear(penalty=2).smoother(X, new) @ targets, expected, atol=1e-4)


@pytest.mark.parametrize("kind", [LinearRegressor, CPMRegressor])
def test_a_regressor_answers_in_the_units_of_the_target(kind):
    X = np.random.default_rng(0).standard_normal((40, 45))
    years = X[:, :3].sum(axis=1)
    in_years, in_days = kind().fit(X, years), kind().fit(X, 1000 + 365 * years)
    np.testing.assert_allclose(in_days.predict(X), 1000 + 365 * in_years.predict(X), atol=1e-2)
    np.testing.assert_allclose(in_days.explain(X)["ig"].evidence, 365 * in_years.explain(X)["ig"].evidence, atol=1e-2)


def test_cpm_follows_the_protocol_of_shen_et_al():
    random = np.random.default_rng(0)
    X, new = random.standard_normal((2, 60, 300))
    y = X[:, :3].sum(axis=1) - X[:, 3:6].sum(axis=1)
    r, p = pearsonr(X, y[:, None], axis=0)
    networks = np.column_stack([(p < 0.01) & (r > 0), (p < 0.01) & (r < 0)])
    assert networks.any(axis=0).all()
    expected = LinearRegression().fit(X @ networks, y).predict(new @ networks)
    np.testing.assert_allclose(CPMRegressor().fit(X, y).predict(new), expected, atol=1e-4)


def test_cpm_without_an_edge_gives_everyone_even_odds():
    X = np.random.default_rng(0).standard_normal((30, 10))
    model = CPM(threshold=1e-9).fit(X, np.arange(30) < 10)
    np.testing.assert_allclose(model.raw_score(X), 0, atol=1e-9)
