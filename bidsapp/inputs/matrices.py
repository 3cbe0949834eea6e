"""Connectivity matrices without their signals, as `restdx-data import` writes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bidsapp.connectome.matrices import as_correlations
from bidsapp.core.errors import BadDataError
from bidsapp.core.options import Recipe
from bidsapp.core.parsing import options_of
from bidsapp.core.storage import digest
from bidsapp.inputs.runs import Run
from bidsapp.inputs.sidecars import metadata_of
from bidsapp.inputs.timeseries import TableReader, choose_among_tables
from bidsapp.tables.square import read_square


@dataclass(frozen=True)
class Matrix:
    """Pearson `r` (regions x regions) on one atlas. A lost region's row and column are NaN."""

    atlas: str
    regions: list[str]
    r: NDArray[np.float64]

    @property
    def checksum(self) -> str:
        """The same as for imported signals of these regions, so that one model can be applied to either."""
        return digest(sorted(self.regions))

    @property
    def n_lost_regions(self) -> int:
        """How many regions have no value."""
        return int(np.isnan(self.r).all(axis=0).sum())


class MatrixReader(TableReader):
    """A run that is only a table of Pearson r for each atlas. It has no volumes, motion or windows."""

    kind = "matrices"
    pattern = r"_(?:atlas|seg)-[a-zA-Z0-9]+_[^/]*pearsoncorrelation_relmat\.tsv"
    uses_atlas_images = False
    never_applied = tuple(options_of(Recipe))

    @classmethod
    def choose_atlases(cls, runs: Sequence[Run], choices: Sequence[str]) -> dict[str, str | None]:
        return choose_among_tables(runs, choices)

    def denoising(self) -> str | None:
        """How the signals behind the matrices were denoised, if the sidecar says."""
        denoising = metadata_of(self.data_files[0], self.run.root).get("Denoising")
        return str(denoising) if denoising else None

    def stated(self) -> dict[str, Any]:
        return super().stated() | {"Denoising": self.denoising()}

    @cached_property
    def matrices(self) -> list[Matrix]:
        """The matrix on each atlas."""
        matrices = []
        for atlas, path in self.tables.items():
            regions, values = read_square(path) or (None, np.empty(0))
            if regions is None:
                raise BadDataError(f"{path} is not a square matrix with the names of its regions. Import it again.")
            matrices.append(Matrix(atlas, regions, as_correlations(values, "r", path)))
        return matrices

    def size(self) -> tuple[int, int]:
        return 0, sum(len(matrix.regions) for matrix in self.matrices)

    def remark(self, kept: NDArray[np.bool_] | None) -> str | None:
        return "a matrix without signals: models that need windows are left out"
