"""Import the regional signals that DPARSF writes, REST-meta-MDD's among them, or else its correlation matrices."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bidsapp.connectome.atlases import harvard_oxford_maps
from bidsapp.connectome.confounds import FD_COLUMNS
from bidsapp.connectome.images import MAX_VOLUMES
from bidsapp.connectome.matrices import Scale, as_correlations
from bidsapp.core.data_options import Import
from bidsapp.core.errors import BadDataError, MissingInputError, RestdxError, UsageError, listing
from bidsapp.core.names import bids_label
from bidsapp.importers import rest_meta_mdd
from bidsapp.importers.array_files import read_variable, shapes_in, the_variable
from bidsapp.importers.download import (
    REST,
    Download,
    Matrices,
    Signals,
    SourceRun,
    numbered_regions,
    own_phenotypes,
    participants_for,
    visible,
)
from bidsapp.importers.layouts import find_phenotypes
from bidsapp.inputs.timeseries import check_shape
from bidsapp.tables.columns import find_column
from bidsapp.tables.numeric import read_matrix
from bidsapp.tables.square import is_matrix, read_square

VARIABLE = "ROISignals"
# What DPARSF writes for each person, best first, each with its scale if it is a matrix.
PRODUCTS: dict[str, Scale | None] = {VARIABLE: None, "ROICorrelation": "r", "ROICorrelation_FisherZ": "z"}
# The columns of DPARSF's default list of regions, which has grown over the years. Column 1568 is the global signal.
COLUMNS = {
    "AAL": range(116),
    "HarvardOxford": range(116, 228),
    "CC200": range(228, 428),
    "Zalesky980": range(428, 1408),
    "Dosenbach160": range(1408, 1568),
    "Power264": range(1569, 1833),
    "Schaefer400": range(1833, 2233),
    "Tian54": range(2233, 2287),
}
DEFAULT_WIDTHS = (1568, 1569, 1833, 2233, 2287)
USUAL_ATLASES = ("AAL", "HarvardOxford", "CC200")

_SUBCORTICAL = ("Brain-Stem", "Thalamus", "Caudate", "Putamen", "Pallidum", "Hippocampus", "Amygdala", "Accumbens")
_FILE = re.compile(r"(?P<product>ROISignals|ROICorrelation_FisherZ|ROICorrelation)_(?P<id>.+)\.(?:mat|txt)")
_FOLDER = re.compile(r"(?:S(?P<session>\d+)_)?ROISignals_(?:S\d+_)?(?P<variant>\w+)")
_RESULTS = re.compile(r"S(?P<session>\d+)_Results")
_FD_FILE = re.compile(r"(?:S(?P<session>\d+)_)?FD_(?P<metric>Jenkinson|Power)_(?P<id>.+)\.txt")

Key = tuple[str, str]  # A person's ID, and the number of the session.


def region_names(atlas: str, count: int) -> list[str]:
    """DPABI's Harvard-Oxford has each structure left, then right: 48 of the cortex, then eight below it."""
    if atlas != "HarvardOxford":
        return numbered_regions(atlas, count)
    subcortical = [f"{side}_{name}" for name in _SUBCORTICAL for side in ("Left", "Right")]
    return harvard_oxford_maps()[:96] + subcortical


def _check_shape(path: Path, shape: tuple[int, ...]) -> None:
    """The default list has more columns than any one atlas may."""
    is_default_list = len(shape) == 2 and shape[1] in DEFAULT_WIDTHS and shape[0] <= MAX_VOLUMES
    if not is_default_list:
        check_shape(path, shape)


def read_mat(path: Path, product: str = VARIABLE) -> NDArray[np.float64]:
    """volumes x regions, or regions x regions. The size is checked before the values are read."""
    name = the_variable(path, product)
    _check_shape(path, shapes_in(path)[name])
    return read_variable(path, name)


def _read_values(path: Path, product: str) -> NDArray[np.float64]:
    if path.suffix == ".mat":
        values = read_mat(path, product)
    elif product == VARIABLE:
        _, values = read_matrix(path, MAX_VOLUMES, max(DEFAULT_WIDTHS))
        _check_shape(path, values.shape)
    else:
        _, values = read_square(path) or (None, np.empty(0))
    if is_matrix(values) != (product != VARIABLE):
        found = "a connectivity matrix" if product == VARIABLE else "no connectivity matrix"
        raise BadDataError(f"{path} holds {found}, unlike DPARSF's files of that name. Copy it again.")
    return values


@dataclass(frozen=True)
class _Layout:
    """Which columns belong to which atlas.

    `choices` are the values of --atlases. `is_default_list` says that the files follow DPARSF's default list, even if
    they stop short of its end.
    """

    choices: tuple[str, ...]
    is_default_list: bool

    def wanted(self, path: Path, width: int) -> dict[str, range]:
        """The columns of each atlas: by DPARSF's default list, or else the named atlases one after the other."""
        known = {name.lower(): name for name in COLUMNS}
        names = [known.get(choice.lower()) or bids_label(choice) or "custom" for choice in self.choices]
        unknown = [name for name in names if name not in COLUMNS]
        if len(names) == 1 and unknown and not self.is_default_list:
            return {names[0]: range(width)}
        if unknown:
            raise UsageError(f"The columns of {listing(unknown)} are not known. Choose from: {listing(COLUMNS)}.")
        if self.is_default_list or width in DEFAULT_WIDTHS:
            return {name: COLUMNS[name] for name in names or USUAL_ATLASES}
        if not names:
            return {"custom": range(width)}

        columns = {}
        start = 0
        for name in names:
            columns[name] = range(start, start + len(COLUMNS[name]))
            start = columns[name].stop
        if start != width:
            raise BadDataError(f"{path} has {width} columns, but {listing(names)} have {start}. Check --atlases.")
        return columns

    def present(self, path: Path, width: int) -> tuple[dict[str, range], list[str]]:
        """The wanted atlases that a file has all columns of, and a note for each other one."""
        wanted = self.wanted(path, width)
        present = {name: columns for name, columns in wanted.items() if columns.stop <= width}
        if not present:
            raise BadDataError(f"{path} has only {width} columns, too few for {listing(wanted)}.")
        return present, [f"have too few columns for {name}" for name in wanted if name not in present]


def _read_motion(paths: dict[str, Path], n_volumes: int) -> tuple[dict[str, NDArray[np.float64]], list[str]]:
    """FD by its column in the motion table, and notes. `paths` are the FD files by metric."""
    if "jenkinson" not in paths:
        return {}, ["have no FD_Jenkinson file, so their motion is unknown"]
    motion = {}
    for metric, path in sorted(paths.items()):
        displacement = read_matrix(path)[1].ravel()
        if len(displacement) == n_volumes:
            motion[FD_COLUMNS[metric]] = displacement
    if len(motion) < len(paths):
        return motion, ["have an FD file of another length than their signals, which is not used"]
    return motion, []


def _read_run(path: Path, product: str, layout: _Layout, fd_paths: dict[str, Path]) -> Signals | Matrices:
    values = _read_values(path, product)
    atlases, notes = layout.present(path, values.shape[1])
    scale = PRODUCTS[product]
    named = {}
    for atlas, columns in atlases.items():
        if scale:
            part = as_correlations(values[np.ix_(columns, columns)], scale, path)
        else:
            part = values[:, columns]
            check_shape(path, part.shape)
        named[atlas] = (region_names(atlas, len(columns)), part)
    if scale:
        return Matrices(named, notes)
    motion, motion_notes = _read_motion(fd_paths, len(values))
    return Signals(named, motion, notes + motion_notes)


def _find_files(source: Path) -> tuple[str, dict[str, dict[Key, Path]]]:
    """The best of the `PRODUCTS` that the source has, and its files by the variant of denoising."""
    matches = defaultdict(list)
    for path in visible(source, "ROI*"):  # Sorted, so a .mat comes before its .txt.
        match = _FILE.fullmatch(path.name)
        if match:
            matches[match["product"]].append((match["id"], path))
    product = next((name for name in PRODUCTS if name in matches), VARIABLE)

    by_variant: dict[str, dict[Key, Path]] = defaultdict(dict)
    for identifier, path in matches[product]:
        folder = _FOLDER.fullmatch(path.absolute().parent.name)
        results = _RESULTS.fullmatch(path.absolute().parent.parent.name)
        sessions = [match["session"] for match in (results, folder) if match and match["session"]]
        key = (identifier, sessions[0] if sessions else "1")
        other = by_variant[folder["variant"] if folder else ""].setdefault(key, path)
        if other.parent != path.parent:
            raise BadDataError(f"{other} and {path} are the same scan. Name one of their folders as the source.")
    return product, by_variant


def _choose_variant(source: Path, variants: list[str], wanted: str | None) -> str:
    """DPARSF names a folder after its steps, such as FunImgARglobalCWF, where `globalC` is global signal regression."""
    fitting = variants
    if wanted:
        fitting = [name for name in variants if name and ("global" in name) == (wanted == "gsr")]
    if not fitting:
        raise MissingInputError(f"{source} has no {wanted} signals, only: {listing(filter(None, variants))}.")
    if len(fitting) > 1:
        how = "name one of these folders as the source" if wanted else "choose --variant gsr or --variant nogsr"
        raise UsageError(f"{source} has signals that were denoised in several ways ({listing(fitting)}): {how}.")
    return fitting[0]


def _project_folder(source: Path) -> Path:
    """Motion and phenotypes lie beside Results, also when the user names a folder inside it."""
    source = source.absolute()
    for folder in (source, source.parent):
        if folder.name.endswith("Results"):
            return folder.parent
    return source


def _find_fd_files(project: Path) -> dict[Key, dict[str, Path]]:
    """The FD files of each scan, by metric."""
    found: dict[Key, dict[str, Path]] = defaultdict(dict)
    for path in visible(project, "*FD_*.txt"):
        match = _FD_FILE.fullmatch(path.name)
        if match:
            found[match["id"], match["session"] or "1"][match["metric"].lower()] = path
    return found


def _mean_fd(path: Path | None) -> float:
    if path is None:
        return np.nan
    try:
        return float(read_matrix(path)[1].mean().round(6))
    except RestdxError:  # It is named when its scan is read.
        return np.nan


def _with_mean_fd(table: pd.DataFrame, mean_fd: dict[str, float]) -> pd.DataFrame:
    """Matrices have no volumes to give FD for, so their motion goes with the phenotypes."""
    if find_column(table, "mean_fd") or np.isnan(list(mean_fd.values())).all():
        return table
    return table.assign(mean_fd=table["original_id"].map(mean_fd))


def find_download(source: Path, options: Import, target: Path) -> Download | None:
    """The DPARSF files under `source`, if there are any. The new data set, `target`, may lie inside it."""
    product, by_variant = _find_files(source)
    if not by_variant:
        return None
    variant = _choose_variant(source, sorted(by_variant), options.variant)
    paths = by_variant[variant]
    project = _project_folder(source)
    fd_files = _find_fd_files(project)
    participants = participants_for(identifier for identifier, _ in paths)
    is_consortium = all(rest_meta_mdd.ID.fullmatch(identifier) for identifier in participants)
    has_sessions = any(session != "1" for _, session in paths)

    layout = _Layout(options.atlases, is_default_list=is_consortium)
    runs = []
    for (identifier, session), path in sorted(paths.items()):
        fd_paths = fd_files[identifier, session]
        runs.append(
            SourceRun(
                participant=participants[identifier],
                files=[path, *fd_paths.values()],
                read=partial(_read_run, path, product, layout, fd_paths),
                entities=f"ses-{session}_{REST}" if has_sessions else REST,
            )
        )

    sidecar: dict[str, object] = {"Denoising": f"DPARSF {variant}"} if variant else {}
    mean_fd = {}
    if is_consortium or (PRODUCTS[product] and not has_sessions):
        mean_fd = {identifier: _mean_fd(fd_files[identifier, "1"].get("jenkinson")) for identifier in participants}
    if is_consortium:
        table = rest_meta_mdd.participants_table(project, options.phenotypes, mean_fd)
        sidecar |= rest_meta_mdd.nearest_recipe(variant)
    else:
        table = _with_mean_fd(
            own_phenotypes(options.phenotypes or find_phenotypes(source, target), participants), mean_fd
        )
    return Download(
        name=f"{'REST-meta-MDD' if is_consortium else 'DPARSF'} {variant}".strip(),
        runs=runs,
        participants=table,
        sidecar=sidecar,
        content="connectivity matrices" if PRODUCTS[product] else "regional signals",
    )
