"""Regional signals that are denoised already, with a table per atlas, as `restdx-data import` writes them.

The readers of other programs' signals extend this one.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from nibabel import cifti2
from numpy.typing import NDArray

from bidsapp.connectome.atlases import BUILT_IN, MAX_REGIONS, is_path
from bidsapp.connectome.cifti import CiftiFile
from bidsapp.connectome.cifti_extraction import read_parcels
from bidsapp.connectome.confounds import FD_COLUMNS, MOTION, displacement_from
from bidsapp.connectome.denoising import MIN_KEPT_SHARE, MIN_KEPT_VOLUMES, kept_volumes
from bidsapp.connectome.images import MAX_VOLUMES
from bidsapp.connectome.signals import RegionalSignals
from bidsapp.core.errors import (
    BadDataError,
    ExcludedError,
    MissingInputError,
    NothingSelectedError,
    RestdxError,
    listing,
)
from bidsapp.core.names import entities_of
from bidsapp.core.options import Settings
from bidsapp.core.storage import digest, is_absent
from bidsapp.inputs.companions import find_companion
from bidsapp.inputs.reader import Motion, Reader, choices_by_name
from bidsapp.inputs.runs import Run
from bidsapp.inputs.sidecars import is_number, metadata_of, repetition_time_in, scanner_in
from bidsapp.tables.numeric import read_array, read_matrix
from bidsapp.tables.square import is_matrix

TABLE = r"_(?:atlas|seg)-[a-zA-Z0-9]+_[^/]*timeseries\.tsv"
PTSERIES = r"\.ptseries\.nii"
UNNAMED_ATLAS = "parcels"

Columns = dict[str, NDArray[np.float64]]


def read_signals(path: Path) -> tuple[list[str] | None, NDArray[np.float64]]:
    """Region names, if there is a header, and volumes x regions. A first column that only counts is left out."""
    names, values = read_matrix(path, MAX_VOLUMES, MAX_REGIONS + 1)
    steps = np.diff(values[:, 0])
    if len(steps) > 2 and steps[0] > 0 and np.allclose(steps, steps[0], rtol=1e-3, atol=0):
        values = values[:, 1:]
        if names:
            names = names[1:]
    check_shape(path, values.shape)
    return names, values


def check_shape(path: Path, shape: tuple[int, ...]) -> None:
    """Raise an error unless `shape` can be that of volumes x regions."""
    if len(shape) != 2 or not 2 <= shape[1] <= MAX_REGIONS or not 1 <= shape[0] <= MAX_VOLUMES:
        raise BadDataError(
            f"{path} has {' x '.join(map(str, shape))} values. It needs a row per volume, up to {MAX_VOLUMES:,}, "
            f"and a column per region, from 2 to {MAX_REGIONS:,}."
        )


def atlas_label(path: Path) -> str:
    """The atlas that the name of a table gives."""
    entities = entities_of(path.name)
    return entities.get("atlas") or entities.get("seg") or UNNAMED_ATLAS


def choose_among_tables(runs: Sequence[Run], choices: Sequence[str]) -> dict[str, str | None]:
    """The atlases of the runs' tables that --atlases names, in any case, or else all of them.

    Signals need no image. Where an atlas has one, it serves the maps of the group level.
    """
    present = sorted({atlas_label(path) for run in runs for path in run.files})
    wanted = choices_by_name(choices) or {label: label for label in present}
    by_lower_case = {label.lower(): label for label in present}
    absent = [name for name in wanted if name.lower() not in by_lower_case]
    if absent:
        raise NothingSelectedError(
            f"{runs[0].root} has no time series for {listing(absent)}, only for {listing(present, 20)}."
        )
    chosen: dict[str, str | None] = {}
    for name, choice in wanted.items():
        label = name if name in present else by_lower_case[name.lower()]
        chosen[label] = choice if is_path(choice) or label in BUILT_IN else None
    return chosen


def parcellation_among(runs: Sequence[Run], atlas: str) -> str | None:
    """The first sound ptseries of an atlas. It says where the parcels lie, and so stands in for the atlas's image."""
    for run in runs:
        for path in run.files:
            if path.suffix == ".nii" and atlas_label(path) == atlas:
                with suppress(RestdxError):  # That run will fail by itself.
                    CiftiFile(path).require("a ptseries", places=cifti2.ParcelsAxis)
                    return str(path)
    return None


def _filter_example(first: Path, second: Path) -> str:
    """The content of a filter file that keeps only the first of two tables."""
    own = entities_of(first.name)
    other = entities_of(second.name)
    for key, value in own.items():
        if other.get(key) != value:
            return f'{{"bold": {{"{key}": "{value}"}}}}'
    return '{"bold": {' + ", ".join(f'"{key}": null' for key in sorted(other.keys() - own.keys())) + "}}"


def _tables_by_atlas(run: Run, atlases: Sequence[str]) -> dict[str, Path]:
    """The one table of each of the `atlases` that the run has. Text is taken before CIFTI, as XCP-D writes both."""
    found = defaultdict(list)
    for path in run.files:
        found[atlas_label(path)].append(path)
    tables = {}
    for atlas in atlases:
        paths = [path for path in found.get(atlas, []) if path.suffix == ".tsv"] or found.get(atlas, [])
        if len(paths) > 1:
            raise BadDataError(
                f"{run.source} has several time series for atlas {atlas}: {listing((path.name for path in paths), 3)}. "
                f"Choose one with --bids-filter-file, and a file that holds {_filter_example(*paths[:2])}."
            )
        if paths:
            tables[atlas] = paths[0]
    if not tables:
        raise MissingInputError(f"{run.source} has no time series for {listing(atlases)}, only for {listing(found)}.")
    return tables


class TableReader(Reader):
    """A run that comes as a file for each atlas.

    Attributes
    ----------
    tables
        The file of each chosen atlas.
    """

    def __init__(self, run: Run, settings: Settings, atlases: Mapping[str, Sequence[str]]) -> None:
        super().__init__(run, settings, atlases)
        self.tables = _tables_by_atlas(run, self.atlases)
        self.atlases = list(self.tables)

    @property
    def data_files(self) -> list[Path]:
        return list(self.tables.values())

    @property
    def watched_files(self) -> list[Path]:
        """Also the tables that are not chosen now. They may have features from earlier, or may not be fetched."""
        return sorted({*self.inputs, *(path for path in self.run.files if not is_absent(path))})


class TimeSeriesReader(TableReader):
    """A run of denoised signals. restdx only censors them, and makes connectivity and windows.

    Each of its tables is a TSV with a row per volume, or a CIFTI ptseries.

    Attributes
    ----------
    motion_table
        A table with FD or with the six motion parameters, if there is one.
    outliers_table
        A table that flags the volumes which the maker of the signals censored, if there is one.
    """

    kind = "timeseries"
    pattern = f"{TABLE}|{PTSERIES}"
    uses_atlas_images = False
    never_applied = ("denoise", "smoothing", "band", "dummy_scans", "min_coverage")

    def __init__(self, run: Run, settings: Settings, atlases: Mapping[str, Sequence[str]]) -> None:
        super().__init__(run, settings, atlases)
        self.regions_of_images = {name: regions for name, regions in atlases.items() if regions}
        self.motion_table = self.find_motion_table()
        self.outliers_table = find_companion(self.data_files[0], r"outliers\.tsv")

    @classmethod
    def choose_atlases(cls, runs: Sequence[Run], choices: Sequence[str]) -> dict[str, str | None]:
        chosen = choose_among_tables(runs, choices)
        with_text = {atlas_label(path) for run in runs for path in run.files if path.suffix == ".tsv"}
        for atlas, image in chosen.items():
            if image is None and atlas not in with_text:
                chosen[atlas] = parcellation_among(runs, atlas)
        return chosen

    def find_motion_table(self) -> Path | None:
        """The table that `motion_table` holds."""
        return find_companion(self.data_files[0], r"motion\.tsv")

    @property
    def companions(self) -> list[Path]:
        """The files that all atlases of the run share."""
        return [path for path in (self.motion_table, self.outliers_table) if path]

    @property
    def inputs(self) -> list[Path]:
        return [*self.data_files, *self.companions]

    @cached_property
    def metadata(self) -> dict[str, dict[str, Any]]:
        """The fields of each table's sidecars, by atlas."""
        return {atlas: self.read_metadata(path) for atlas, path in self.tables.items()}

    @property
    def run_metadata(self) -> dict[str, Any]:
        """The fields that concern the run as a whole, as the first table has them."""
        return self.metadata[self.atlases[0]]

    def read_metadata(self, path: Path) -> dict[str, Any]:
        """The fields of one table's sidecars."""
        return metadata_of(path, self.run.root)

    def repetition_time(self) -> float | None:
        tr = repetition_time_in(self.run_metadata, self.data_files[0])
        hertz = self.run_metadata.get("SamplingFrequency", 0)
        if tr is None and is_number(hertz) and hertz > 0:
            return float(1 / hertz)
        if tr is None and self.data_files[0].suffix == ".nii":
            return CiftiFile(self.data_files[0]).repetition_time
        return tr

    def scanner(self) -> dict[str, str | float]:
        scanner = scanner_in(self.run_metadata)
        if self.run.raw:
            with suppress(MissingInputError):  # Nothing else needs the raw sidecars, so they may not be fetched.
                return scanner_in(metadata_of(self.run.raw.files[0], self.run.raw.root)) | scanner
        return scanner

    def denoising_of(self, atlas: str) -> str:
        """How one table was denoised, in words that are the same for everyone whose was denoised alike."""
        metadata = self.metadata[atlas]
        in_name = entities_of(self.tables[atlas].name).get("desc", "")
        return str(metadata.get("Denoising") or metadata.get("NuisanceParameters") or in_name)

    def denoising(self) -> str | None:
        """How the run was denoised, if that is stated. Tables that were denoised in different ways are refused."""
        ways = {self.denoising_of(atlas) for atlas in self.atlases}
        if len(ways) > 1:
            raise BadDataError(
                f"{self.run.source} was denoised in several ways ({listing(sorted(ways))}). "
                "Choose one with --bids-filter-file."
            )
        return ways.pop() or None

    def nearest_recipe(self) -> dict[str, Any] | None:
        """The options of restdx that come closest to the denoising, if an import recorded them."""
        recipe = self.run_metadata.get("NearestRecipe")
        return recipe if isinstance(recipe, dict) else None

    def stated_power_fd(self) -> Any:
        """The mean of Power's FD, as a sidecar has it."""
        return self.run_metadata.get("MeanFramewiseDisplacement")

    def stated(self) -> dict[str, Any]:
        return super().stated() | {
            "Denoising": self.denoising(),
            "NearestRecipe": self.nearest_recipe(),
            "MeanFD": self.stated_power_fd(),
        }

    def options_not_applied(self) -> list[str]:
        options = super().options_not_applied()
        motion = self.motion()
        if motion.mean is None:
            options.append("fd_metric")
        if not motion.is_measured:
            options.append("fd_thresh")
        return options

    def read_columns(self, path: Path) -> Columns:
        """The columns of a companion table, by name."""
        names, values = read_array(path)
        return dict(zip(names, values.T, strict=True))

    def read_motion_columns(self, path: Path) -> Columns:
        """The columns of the motion table that describe the head's motion."""
        return self.read_columns(path)

    def read_displacement(self, path: Path) -> NDArray[np.float64]:
        """FD in mm by the recipe's metric. A table with nothing but framewise_displacement is taken at its word."""
        columns = self.read_motion_columns(path)
        metric = self.recipe.fd_metric
        if FD_COLUMNS[metric] in columns:
            return columns[FD_COLUMNS[metric]]
        if all(name in columns for name in MOTION):
            parameters = np.column_stack([columns[name] for name in MOTION])
            return displacement_from(np.nan_to_num(parameters), metric)
        if "framewise_displacement" in columns:
            return columns["framewise_displacement"]
        raise BadDataError(f"{path} lacks the column framewise_displacement. It has: {listing(columns, 5)}.")

    def _read_outliers(self, path: Path) -> NDArray[np.bool_]:
        """XCP-D flags outliers with a 1 in a column that it calls framewise_displacement."""
        columns = self.read_columns(path)
        flags = columns.get("censored", columns.get("framewise_displacement"))
        if flags is None:
            raise BadDataError(f"{path} lacks the column framewise_displacement. It has: {listing(columns, 5)}.")
        if not np.isin(flags, (0, 1)).all():
            raise BadDataError(f"{path} must hold 1 for a censored volume and 0 for any other.")
        return np.asarray(flags == 1)

    def read_table(self, atlas: str) -> tuple[Sequence[str], NDArray[np.float64]]:
        """The region names and the values (volumes x regions) of one table, as it is stored."""
        path = self.tables[atlas]
        if path.suffix == ".nii":
            regions, values = read_parcels(path)
            check_shape(path, values.shape)
            return regions, values
        names, values = read_signals(path)
        if is_matrix(values):
            raise BadDataError(f"{path} holds a connectivity matrix, and no time series. Import its source again.")
        if names is None:
            raise BadDataError(f"{path} starts with numbers. Name the regions, or use restdx-data import.")
        return names, values

    def named_by_image(self, atlas: str, numbers: Sequence[str]) -> Sequence[str]:
        """The regions of the atlas's image, if the user gave one, for columns that only count them in order."""
        regions = self.regions_of_images.get(atlas)
        if regions and len(regions) != len(numbers):
            raise BadDataError(
                f"{self.tables[atlas]} has {len(numbers)} numbered columns, but the image of {atlas} has "
                f"{len(regions)} regions. Give the image that the signals were made with, or only the name {atlas}."
            )
        return regions or numbers

    def coverage_of(self, atlas: str, n_regions: int) -> NDArray[np.float64]:
        """The share of each region that lay inside the brain mask; NaN if unknown."""
        return np.full(n_regions, np.nan)

    @cached_property
    def signals(self) -> list[RegionalSignals]:
        """The signals on each atlas. Censored volumes are NaN, whether their maker removed or interpolated them."""
        censored = self._read_outliers(self.outliers_table) if self.outliers_table else None
        signals = []
        for atlas in self.atlases:
            regions, values = self.read_table(atlas)
            if censored is not None:
                values = self._with_gaps(values, censored)
            checksum = self.metadata[atlas].get("AtlasChecksum") or digest(sorted(regions))
            coverage = self.coverage_of(atlas, len(regions))
            signals.append(RegionalSignals(atlas, str(checksum), tuple(regions), values, coverage))
        self._check_lengths(*(len(one.values) for one in signals))
        return signals

    def _with_gaps(self, values: NDArray[np.float64], censored: NDArray[np.bool_]) -> NDArray[np.float64]:
        if len(values) != np.sum(~censored):
            self._check_lengths(len(values), len(censored))
            values = values[~censored]
        with_gaps = np.full((len(censored), values.shape[1]), np.nan)
        with_gaps[~censored] = values
        return with_gaps

    def _check_lengths(self, *lengths: int) -> None:
        if len(set(lengths)) > 1:
            raise BadDataError(
                f"The tables of {self.run.source} differ in length ({listing(sorted(set(lengths)))} rows). "
                "Export them again."
            )

    def size(self) -> tuple[int, int]:
        return len(self.signals[0].values), sum(len(one.regions) for one in self.signals)

    @cached_property
    def _motion(self) -> Motion:
        n_volumes = len(self.signals[0].values)
        if self.motion_table:
            displacement = self.read_displacement(self.motion_table)
            self._check_lengths(n_volumes, len(displacement))
            return Motion(displacement)
        power = self.stated_power_fd()
        is_usable = self.recipe.fd_metric == "power" and is_number(power)
        return Motion(np.full(n_volumes, np.nan), stated_mean=float(power) if is_usable else None)

    def motion(self) -> Motion:
        return self._motion

    def kept_volumes(self, motion: Motion, threshold: float) -> NDArray[np.bool_]:
        """Volumes are censored by FD if that is known, and wherever a table has no values."""
        blank = np.any([np.isnan(one.values).all(axis=1) for one in self.signals], axis=0)
        if np.sum(~blank) < MIN_KEPT_SHARE * len(blank):
            raise ExcludedError(f"{blank.sum()} of {len(blank)} volumes were censored before they came here")
        if threshold:
            return kept_volumes(np.where(blank, np.inf, motion.displacement), threshold)
        if np.sum(~blank) < MIN_KEPT_VOLUMES:
            raise ExcludedError(f"{np.sum(~blank)} volumes have signals, and at least {MIN_KEPT_VOLUMES} are needed")
        return np.asarray(~blank)

    def remark(self, kept: NDArray[np.bool_] | None) -> str | None:
        if self.motion().mean is None and is_number(self.stated_power_fd()):
            return "its motion is known only as the mean of Power's FD: add --fd-metric power to use it"
        return None
