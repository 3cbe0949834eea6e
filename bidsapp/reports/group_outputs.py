"""Write the tables and maps of a group analysis, each with its sidecar."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd

from bidsapp.analysis.differences.matrices import GroupMatrix
from bidsapp.analysis.map_tables import region_table
from bidsapp.analysis.maps import METHODS, GroupMap, PersonMaps
from bidsapp.compute.parallel import run_tasks
from bidsapp.connectome.atlases import AnyAtlas, Atlas
from bidsapp.connectome.connectivity import to_matrices
from bidsapp.connectome.extraction import resample_labels
from bidsapp.connectome.maps import save_map
from bidsapp.core.names import AnalysisFiles, bids_label, sidecar_of
from bidsapp.core.storage import write_array, write_json, write_table, written_together
from bidsapp.derivatives.formats import FORMAT_VERSION
from bidsapp.learning.data import Connectomes
from bidsapp.learning.evidence import PAPER_METHOD

GROUP_MAP_MM = 2
PERSONAL_MAP_MM = 3
WORTH_WORKERS = 250  # scans

TABLES = {
    "cohort": "Everyone who has features or phenotypes, and why each excluded scan was left out.",
    "splits": "Who trained and who was tested in each fold. --splits reads it back.",
    "predictions": "Held-out predictions only. The interval of a score is a 90% prediction interval.",
    "metrics": "Means over repeats, with 95% intervals that allow for the dependence between folds.",
    "classes": "Metrics of each class against the rest.",
    "confusion": "Scans of each class by the class that they were called, averaged over repeats.",
    "folds": "Metrics in each test fold and, on a hold-out set, of each member of the fold ensemble.",
    "comparisons": "Paired differences between models in `metric`, on the scans that both scored.",
    "subgroups": "Metrics by site, sex, age and the columns of --subgroups.",
    "newsite": "Metrics at sites that training never saw, with and without adaptation.",
    "permutations": "The adjusted metric after refitting on labels shuffled given the confounds; 0 is the real labels.",
    "learningcurve": "The adjusted metric after training on a part of each training set.",
    "weights": "The weight of each model in the ensemble, averaged over folds.",
    "regions": (
        "How much each region's held-out evidence goes with the label, given the confounds. `q` is the false "
        "discovery rate over the regions of all maps."
    ),
    "edges": "The same as for regions, of integrated gradients on the connections that contribute most.",
    "time": "How well DepressionGraph's score of a stretch from each half of the run goes with the label.",
    "differences": (
        "Each connection against the label, given site and the covariates. `effect` is Cohen's d, or the partial "
        "correlation with a score; it is positive if the connection is stronger in the (positive) class or with a "
        "higher score. `p_fwe` is corrected over all connections, components and networks of all atlases."
    ),
    "components": "The network-based statistic: connected sets of connections with p < 0.001, tested for their size.",
    "networks": "The same as for the differences, of the mean Fisher z within each network and between each two.",
    "parcels": "Each region's network, a telling label, and its centre in MNI mm.",
    "lastlayer": "Correlation of each feature of DepressionGraph's last layer with the held-out labels.",
    "demographics": "The classes compared. Summaries of fewer than five people are n/a.",
    "sites": "The classes compared within each site. Summaries of fewer than five people are n/a.",
    "siteeffect": "One-way ANOVA of each edge on site, before and after ComBat on the whole cohort.",
    "quality": "Quartiles of motion and kept time by site and class (label). Those of fewer than five people are n/a.",
    "qcfc": "Correlation of edges with mean FD within site and class, before ComBat, and its dependence on distance.",
    "severity": "Edges against the score, given the covariates. Exploratory: the same people chose the regions.",
}


def on_grid(atlas: AnyAtlas, voxel_mm: int) -> AnyAtlas:
    """A volume atlas on the usual MNI grid. A CIFTI atlas keeps its grayordinates."""
    if not isinstance(atlas, Atlas):
        return atlas
    affine = nib.affines.from_matvec(voxel_mm * np.eye(3), [-90, -126, -72])
    shape = [extent // voxel_mm + 1 for extent in (180, 216, 180)]
    return replace(atlas, labels=resample_labels(atlas, shape, affine)[0], affine=affine)


@dataclass(frozen=True)
class GroupWriter:
    """`shared` goes into every sidecar, and `sources` has the feature files of each scan.

    `place` is where the finished analysis will lie in OUTPUT_DIR, such as group/mdd.
    """

    files: AnalysisFiles
    place: str
    shared: dict[str, Any]
    sources: dict[str, list[str]]
    descriptions: dict[str, str] = field(default_factory=TABLES.copy)
    explained_by: str = "models that were not trained on this person"

    def _describe(self, path: Path, description: str, scan: str = "") -> None:
        """Write the sidecar. That of an aggregate file names nobody: it points to the cohort table, which does."""
        cohort_table = self.files.table("cohort")
        if scan:
            sources = self.sources[scan]
        elif path == cohort_table:
            sources = [source for of_scan in self.sources.values() for source in of_scan]
        else:
            sources = [f"bids::{self.place}/{cohort_table.name}"]
        write_json(
            sidecar_of(path),
            {"Description": description, "FormatVersion": FORMAT_VERSION, "Sources": sources} | self.shared,
        )

    def table(self, name: str, table: pd.DataFrame) -> None:
        """One of the tables of `descriptions`, unless it is empty."""
        if len(table):
            write_table(self.files.table(name), table)
            self._describe(self.files.table(name), self.descriptions[name])

    def group_matrix(self, atlas: str, matrix: GroupMatrix) -> None:
        """A mean or an effect of every connection."""
        path = self.files.matrix(atlas, matrix.label)
        write_array(path, matrix.values.round(5), matrix.regions, square=True)
        meaning = "Mean Fisher z" if matrix.is_mean else "The `effect` of the table of differences"
        self._describe(path, f"{meaning}: {matrix.title}. The regions are in the order of their networks.")

    def personal_files(
        self,
        scans: list[str],
        maps: list[PersonMaps],
        atlases: dict[str, AnyAtlas | None],
        workers: int,
        harmonised: Sequence[Connectomes] = (),
    ) -> None:
        """Everything under sub-*/."""
        tasks: list[tuple[Any, ...]] = [(self._harmonised, one, scans) for one in harmonised]
        tasks += [(self._personal_maps, one, atlases[one.atlas], scans) for one in maps]
        list(run_tasks("Writing", operator.call, tasks, workers if len(scans) > WORTH_WORKERS else 1))

    @written_together()
    def _harmonised(self, connectomes: Connectomes, scans: list[str]) -> None:
        description = "Pearson r after ComBat on the whole cohort. Not for cross-validation: ComBat saw everyone."
        for scan, values in zip(scans, connectomes.edges, strict=True):
            if not np.isnan(values).all():
                r = to_matrices(np.tanh(values).round(5))
                np.fill_diagonal(r, np.where(np.isnan(r).sum(axis=1) == len(r) - 1, np.nan, 1))
                path = self.files.harmonised(scan, connectomes.atlas)
                write_array(path, r, connectomes.regions, square=True)
                self._describe(path, description, scan)

    def _map_path(self, maps: PersonMaps, ending: str, scan: str = "") -> Path:
        description = maps.method
        if maps.of_class is not None:  # Names such as MDD+ and MDD- are the same as BIDS labels, so they are numbered.
            description += f"{maps.outcome + 1}{bids_label(maps.of_class)}"
        return self.files.explanation(maps.model, maps.atlas, description, ending, scan)

    def group_map(self, one: GroupMap, atlas: AnyAtlas | None) -> None:
        """A map as a table of regions, a matrix of edges if it has those, and an image if the atlas has one."""
        maps = one.maps
        method = METHODS[maps.method]
        path = self._map_path(maps, "contributions.tsv")
        write_table(path, region_table(one))
        self._describe(path, f"{method}. {TABLES['regions']}")
        if one.edges is not None:
            path = self._map_path(maps, "relmat.tsv")
            write_array(path, to_matrices(one.edges.contribution.astype(np.float32)), maps.regions, square=True)
            self._describe(path, f"{method}: each edge's contribution, with no threshold.")
        if atlas:
            values = dict(zip(maps.regions, one.contribution, strict=True))
            path = save_map(on_grid(atlas, GROUP_MAP_MM), values, self._map_path(maps, "statmap"))
            self._describe(path, f"{method}: each region's contribution, with no threshold.")

    @written_together()
    def _personal_maps(self, maps: PersonMaps, atlas: AnyAtlas | None, scans: list[str]) -> None:
        """Each scan's regions as a table, Grad-CAM also as an image, and DepressionGraph's windows."""
        painted = on_grid(atlas, PERSONAL_MAP_MM) if atlas and maps.method != "ig" else None
        windows = {} if maps.windows is None else dict(list(maps.windows.groupby("scan")))
        method = f"{METHODS[maps.method]}, from {self.explained_by}"
        meaning = "each region's share" if maps.method == PAPER_METHOD else "what each region adds to the raw score"
        for row, (scan, values) in enumerate(zip(scans, maps.people, strict=True)):
            if np.isnan(values).all():
                continue
            path = self._map_path(maps, "contributions.tsv", scan)
            write_array(path, values[None].astype(np.float32), maps.regions)
            self._describe(path, f"{method}: {meaning}.", scan)
            if painted:
                by_region = dict(zip(maps.regions, values, strict=True))
                path = save_map(painted, by_region, self._map_path(maps, "statmap", scan))
                self._describe(path, f"{method}: {meaning}.", scan)
            if row in windows:
                path = self._map_path(maps, "windows.tsv", scan)
                write_table(path, windows[row].drop(columns="scan"))
                self._describe(path, f"{method}: what each window adds to the raw score.", scan)
