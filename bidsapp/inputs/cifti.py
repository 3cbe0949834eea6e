"""CIFTI runs that are not denoised yet: fMRIPrep's dtseries, and ptseries that were parcellated from them."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from bidsapp.connectome.atlases import AnyAtlas, atlas_name, is_cifti
from bidsapp.connectome.cifti import CiftiAtlas, CiftiFile
from bidsapp.connectome.cifti_extraction import check_meshes, parcel_means, read_parcels
from bidsapp.connectome.motion import check_length
from bidsapp.core.errors import BadDataError, UsageError, listing
from bidsapp.core.names import entities_of
from bidsapp.core.options import Settings
from bidsapp.inputs.companions import names_in
from bidsapp.inputs.fmriprep import FmriprepReader, describe_spaces, space_of
from bidsapp.inputs.preprocessed import PreprocessedReader, find_confounds
from bidsapp.inputs.reader import choices_by_name
from bidsapp.inputs.runs import Run
from bidsapp.inputs.sidecars import is_same_tr, require_tr
from bidsapp.inputs.timeseries import PTSERIES, TableReader, atlas_label, choose_among_tables, parcellation_among

# Undenoised signals (volumes x regions), and the share of each region that has data.
Extracted = tuple[NDArray[np.float64], NDArray[np.float64]]


def _is_dense(path: Path) -> bool:
    return path.name.endswith(".dtseries.nii")


class CiftiReader(PreprocessedReader):
    """A run in either kind of CIFTI time series."""

    never_applied: ClassVar[tuple[str, ...]] = ("smoothing",)  # Along the cortex, it would take the person's surfaces.

    @property
    def space(self) -> str:
        """The space that the file's name gives, such as fsLR."""
        return space_of(self.bold)

    @cached_property
    def headers(self) -> dict[Path, CiftiFile]:
        """Each of the `data_files`, opened once: a header takes a quarter of a second to parse."""
        return {path: CiftiFile(path) for path in self.data_files}

    def repetition_time(self) -> float:
        """The TR of the sidecars, or else of the header, which in CIFTI comes with its unit."""
        tr = self.stated_tr()
        return require_tr(tr or self.headers[self.bold].repetition_time, self.bold)

    def size(self) -> tuple[int, int]:
        tr = self.repetition_time()
        for path, series in self.headers.items():
            if series.repetition_time and not is_same_tr(series.repetition_time, tr):
                raise BadDataError(
                    f"{path} has a TR of {series.repetition_time:g} s in its header, but {tr:g} s in its sidecar. "
                    "Correct one."
                )
            check_length(path, series.n_volumes, self.confounds)
        return series.n_volumes, len(series.places)

    def check_atlases(self, atlases: Sequence[AnyAtlas]) -> None:
        """Raise an error if an atlas does not fit the run. Only the header is read."""

    @abstractmethod
    def extract(self, atlases: Sequence[CiftiAtlas]) -> list[Extracted]:
        """The signals and the coverage of each atlas. A volume without data is NaN."""


class DenseReader(CiftiReader):
    """A run as `*_bold.dtseries.nii`, which is averaged within the parcels of dlabel atlases."""

    kind = "dtseries"
    pattern = FmriprepReader.pattern  # With volumes, so that a run which has nothing else is named, not passed over.
    is_validated = True

    @classmethod
    def recognises(cls, root: Path, paths: Sequence[Path], choices: Sequence[str]) -> bool:
        """Where there are volumes too, the atlases decide."""
        if not any(map(_is_dense, paths)):
            return False
        return any(map(is_cifti, choices)) or not FmriprepReader.recognises(root, paths, choices)

    @classmethod
    def choose_atlases(cls, runs: Sequence[Run], choices: Sequence[str]) -> dict[str, str | None]:
        surfaces = [choice for choice in choices if is_cifti(choice)]
        volumes = [choice for choice in choices if not is_cifti(choice)]
        if not surfaces:
            found = describe_spaces([path for run in runs for path in run.files])
            raise UsageError(
                f"{runs[0].root} has its runs only as surfaces, in {found}, such as {runs[0].files[0].name}. "
                "No atlas for surfaces is built in: give --atlases the path of a .dlabel.nii file."
            )
        if volumes:
            raise UsageError(
                f"--atlases mixes CIFTI atlases ({listing(surfaces)}) with volume atlases ({listing(volumes)}), which "
                "need other input files. Give each kind its own command and OUTPUT_DIR."
            )
        return dict(choices_by_name(surfaces))

    def choose_bold(self) -> Path:
        """Combined echoes come first, and then 91,282 grayordinates, which nearly all atlases are made for."""

        def preference(path: Path) -> tuple[bool, bool, str]:
            entities = entities_of(path.name)
            return "echo" in entities, entities.get("den", "91k") != "91k", path.name

        dense = list(filter(_is_dense, self.run.files))
        if not dense:
            raise BadDataError(
                f"{self.run.source} has no dtseries, only images in: {describe_spaces(self.run.files)}. "
                "Run fMRIPrep with --cifti-output."
            )
        return min(dense, key=preference)

    def check_atlases(self, atlases: Sequence[AnyAtlas]) -> None:
        for atlas in atlases:
            assert isinstance(atlas, CiftiAtlas)
            check_meshes(self.headers[self.bold], atlas)

    def extract(self, atlases: Sequence[CiftiAtlas]) -> list[Extracted]:
        return parcel_means(self.headers[self.bold], atlases)


class ParcelReader(TableReader, CiftiReader):
    """A run as `*.ptseries.nii` beside fMRIPrep's confounds. Each file brings its own atlas.

    A ptseries without a confounds table is taken to be denoised, and is read like any time series.
    """

    kind = "ptseries"
    pattern = PTSERIES
    never_applied = ("smoothing", "min_coverage")

    def __init__(self, run: Run, settings: Settings, atlases: Mapping[str, Sequence[str]]) -> None:
        super().__init__(run, settings, atlases)
        self.bold = self.data_files[0]

    @classmethod
    def recognises(cls, root: Path, paths: Sequence[Path], choices: Sequence[str]) -> bool:
        """Where there are volumes too, --atlases must name the atlas of the ptseries. A dlabel asks for dtseries."""
        undenoised = [path for path in paths if "denoise" not in entities_of(path.name).get("desc", "")]
        if not any(map(find_confounds, undenoised)):
            return False
        beside = [Path(name) for name in names_in(undenoised[0].parent)]
        if any(map(is_cifti, choices)) and any(map(_is_dense, beside)):
            return False
        if not FmriprepReader.recognises(root, beside, choices):
            return True
        labels = {atlas_label(path).lower() for path in undenoised}
        return bool(choices) and all(atlas_name(choice).lower() in labels for choice in choices)

    @classmethod
    def choose_atlases(cls, runs: Sequence[Run], choices: Sequence[str]) -> dict[str, str | None]:
        any_file = {atlas_label(path): str(path) for run in runs for path in run.files}
        names = choose_among_tables(runs, choices)
        # If no file is sound, loading any of them says why.
        return {name: parcellation_among(runs, name) or any_file[name] for name in names}

    def check_atlases(self, atlases: Sequence[AnyAtlas]) -> None:
        for atlas in atlases:
            path = self.tables.get(atlas.name)
            if path and self.headers[path].parcel_names != atlas.regions:
                raise BadDataError(
                    f"{path} has other parcels than the other runs on {atlas.name}. Parcellate all with one atlas."
                )

    def extract(self, atlases: Sequence[CiftiAtlas]) -> list[Extracted]:
        extracted = []
        for atlas in atlases:
            regions, values = read_parcels(self.tables[atlas.name])
            extracted.append((values, np.full(len(regions), np.nan)))
        return extracted
