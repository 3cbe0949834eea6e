"""A cohort's features for the Python interface: those of an output folder, or arrays of one's own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd

from bidsapp.api.arrays import ArraySource, edges_from_matrices, edges_from_signals, named_scans
from bidsapp.core.arrays import Array
from bidsapp.core.options import Settings
from bidsapp.derivatives.scans import Scan, choose_atlases
from bidsapp.learning.data import Connectomes
from bidsapp.levels.feature_source import FeatureSource

DEFAULT_ATLAS = "atlas"

Regions = Sequence[str] | Mapping[str, Sequence[str]] | None


@dataclass(frozen=True)
class Features:
    """The connectomes of some scans. Make one with `load_features`, or with one of the `from_` methods.

    Each `from_` method takes the arrays of one atlas, or a dict of them by the name of the atlas. `regions` are the
    names of the regions, likewise. `ids` name the person of each scan: a person's scans always share a fold.
    """

    source: FeatureSource

    @classmethod
    def from_signals(cls, signals: Any, regions: Regions = None, ids: Sequence[str] | None = None) -> Self:
        """From each scan's denoised signals (volumes x regions). DepressionGraph and `amplitude` need these."""
        by_atlas = _by_atlas(signals)
        edges = {atlas: edges_from_signals(runs) for atlas, runs in by_atlas.items()}
        return cls(ArraySource.of_edges(edges, _regions(regions, edges), ids, signals=by_atlas))

    @classmethod
    def from_matrices(cls, matrices: Any, regions: Regions = None, ids: Sequence[str] | None = None) -> Self:
        """From scans x regions x regions of Pearson r."""
        edges = {atlas: edges_from_matrices(stack) for atlas, stack in _by_atlas(matrices).items()}
        return cls.from_edges(edges, regions, ids)

    @classmethod
    def from_edges(cls, edges: Any, regions: Regions = None, ids: Sequence[str] | None = None) -> Self:
        """From scans x edges of Fisher z, in the order of `to_edges`. NaN marks a lost region."""
        by_atlas = _by_atlas(edges)
        return cls(ArraySource.of_edges(by_atlas, _regions(regions, by_atlas), ids))

    @cached_property
    def _scans(self) -> list[Scan]:
        return [scan for scan in self.source.scans(_everything(), max_mean_fd=0)[0] if scan.runs]

    @cached_property
    def _connectomes(self) -> dict[str, Connectomes]:
        return self.source.load(_everything(), self._scans, choose_atlases(self._scans, ()), window=0)

    @property
    def scans(self) -> pd.DataFrame:
        """`participant_id`, `session_id` and `mean_fd` of each scan that was not excluded, in the order of `edges`."""
        return named_scans(self._scans).assign(mean_fd=[scan.mean_fd for scan in self._scans])

    @property
    def edges(self) -> dict[str, Array]:
        """scans x edges of Fisher z, by atlas."""
        return {atlas: connectomes.edges for atlas, connectomes in self._connectomes.items()}

    @property
    def regions(self) -> dict[str, tuple[str, ...]]:
        """The names of the regions, by atlas."""
        return {atlas: connectomes.regions for atlas, connectomes in self._connectomes.items()}


def load_features(*folders: Path | str) -> Features:
    """The features that `restdx ... participant` wrote to one output folder or more. They are read when first used."""
    features = Features(FeatureSource([Path(folder) for folder in folders]))
    features.source.scans(_everything(), max_mean_fd=0)  # A wrong folder should fail here, and not later.
    return features


def _everything() -> Settings:
    return Settings(bids_dir=Path(), output_dir=Path(), level="group")


def _by_atlas(arrays: Any) -> dict[str, Any]:
    return dict(arrays) if isinstance(arrays, Mapping) else {DEFAULT_ATLAS: arrays}


def _regions(regions: Regions, atlases: Mapping[str, Any]) -> dict[str, Sequence[str]]:
    if regions is None:
        return {}
    return dict(regions) if isinstance(regions, Mapping) else dict.fromkeys(atlases, regions)
