"""What each model reads, and everything that learns from it before the model does.

Validation, export and `predict` all prepare features here, which keeps test people out of every fit.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from bidsapp.core.arrays import Array, column_means
from bidsapp.core.privacy import SMALLEST_CELL
from bidsapp.learning.combat import ComBat
from bidsapp.learning.confounds import ConfoundDesign
from bidsapp.learning.data import Connectomes, Samples
from bidsapp.learning.representations import ClusteringCoefficients, MeanImputer, TangentSpace
from bidsapp.models.registry import has_windows

NewSite = Literal["none", "adapt"]


class Standardiser:
    """Z-scores of columns in any units, with 0 for what is unknown."""

    def fit(self, X: Array) -> Self:
        """Learn each column's mean and SD."""
        self.mean_ = column_means(X)
        spread = np.sqrt(column_means(np.square(X - self.mean_)))
        self.scale_ = np.where(spread > 0, spread, 1)
        return self

    def transform(self, X: Array) -> Array:
        """scans x columns."""
        return np.asarray(np.nan_to_num((X - self.mean_) / self.scale_))


# The steps of each representation, in order. ComBat cannot reach dynamic graphs, which are signals and not features.
STEPS: dict[str, dict[str, Callable[[], Any]]] = {
    "fisher": {"combat": ComBat, "imputer": MeanImputer},
    "tangent": {"tangent": TangentSpace, "combat": ComBat, "imputer": MeanImputer},
    "clustering": {"clustering": ClusteringCoefficients, "combat": ComBat, "imputer": MeanImputer},
    "amplitudes": {"combat": ComBat, "imputer": MeanImputer},
    "dynamic": {},
    "confounds": {"design": ConfoundDesign},
    "predictors": {"standardiser": Standardiser},
}


@dataclass
class Preparation:
    """A chain of steps, by name. None of them ever sees a label."""

    steps: dict[str, Any]

    def fit_transform(self, X: Array, samples: Samples) -> Array:
        """Fit each step on the training scans, and return their features."""
        for step in self.steps.values():
            arguments, keywords = _inputs_of(step, X, samples)
            fit_keywords = keywords | {"sites": _sites_to_fit(samples)} if isinstance(step, ComBat) else keywords
            X = step.fit(arguments, **fit_keywords).transform(arguments, **keywords)
        return X

    def transform(self, X: Array, samples: Samples, new_site: NewSite = "none") -> Array:
        """The features of other scans. `new_site` is what ComBat does at a site that it was not fitted on."""
        if "combat" in self.steps:
            self.steps["combat"].new_site = new_site
        for step in self.steps.values():
            arguments, keywords = _inputs_of(step, X, samples)
            X = step.transform(arguments, **keywords)
        return X


def large_sites(samples: Samples) -> list[str]:
    """The sites that have enough people for their average to show none of them."""
    sites = np.unique(samples.sites).tolist()
    return [site for site in sites if len(set(samples.participants[samples.sites == site])) >= SMALLEST_CELL]


def _sites_to_fit(samples: Samples) -> Array:
    """ComBat counts scans, and five may be one person's. So each scan of a small site is given a site of its own."""
    own_sites = np.char.add("\t", np.arange(len(samples)).astype(str))
    return np.where(np.isin(samples.sites, large_sites(samples)), samples.sites, own_sites)


def _inputs_of(step: Any, X: Array, samples: Samples) -> tuple[Any, dict[str, Array]]:
    if isinstance(step, ComBat):
        return X, {"sites": samples.sites, "covariates": samples.covariates}
    if isinstance(step, ConfoundDesign):
        return samples, {}
    return X, {}


@dataclass(frozen=True)
class FeatureSet:
    """A `representation` of the connectomes on an `atlas`, or of phenotypes, which have no atlas."""

    representation: str
    atlas: str | None = None

    @property
    def prepared(self) -> Self:
        """The part that is prepared. Sliding windows are joined to it as they are."""
        return replace(self, representation=self.representation.removeprefix("dynamic+"))

    def read(self, samples: Samples, connectomes: Connectomes | None) -> tuple[Array, Array]:
        """Every scan's input to the preparation, and which scans can be scored."""
        if self.representation == "confounds":
            return samples.confounds, np.ones(len(samples), bool)
        if self.representation == "predictors":
            return samples.predictors, np.asarray(~np.isnan(samples.predictors).all(axis=1))
        assert connectomes is not None
        if self.representation == "amplitudes":
            unknown = np.full((len(samples), len(connectomes.regions)), np.nan)
            amplitudes = unknown if connectomes.amplitudes is None else np.asarray(connectomes.amplitudes)
            return amplitudes, np.asarray(~np.isnan(amplitudes).all(axis=1))
        edges = np.asarray(connectomes.edges)
        if not has_windows(self.representation):
            return edges, np.asarray(~np.isnan(edges).all(axis=1))
        if self.representation == "dynamic":
            return connectomes.dynamic_scans(), connectomes.has_windows
        return edges, connectomes.has_windows

    def preparation(self, harmonize: bool) -> Preparation:
        """The steps, not yet fitted."""
        steps = STEPS[self.prepared.representation]
        return Preparation({name: make() for name, make in steps.items() if harmonize or name != "combat"})

    def joined(self, prepared: Array, rows: Array, connectomes: Connectomes | None) -> Array:
        """What the model reads of the scans at `rows`, given their `prepared` features."""
        if self.prepared == self:
            return prepared
        assert connectomes is not None
        scans = zip(connectomes.dynamic_scans()[rows], prepared, strict=True)
        return np.fromiter(([replace(run, connectivity=edges) for run in runs] for runs, edges in scans), object)
