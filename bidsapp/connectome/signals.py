"""The regional signals of a run."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class RegionalSignals:
    """One run on one atlas.

    Attributes
    ----------
    atlas, checksum
        The atlas's name, and what tells it from another of that name.
    regions
        The name of each column.
    values
        Volumes x regions; NaN throughout for a lost region.
    coverage
        The share of each region that lies inside the run's brain mask; NaN if it is unknown.
    note
        What the sidecar says if the atlas and the run are in different spaces.
    """

    atlas: str
    checksum: str
    regions: tuple[str, ...]
    values: NDArray[np.float64]
    coverage: NDArray[np.float64]
    note: str = ""

    @property
    def n_lost_regions(self) -> int:
        """How many regions have no value."""
        return int(np.isnan(self.values).all(axis=0).sum())
