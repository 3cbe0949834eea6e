"""Regressors, framewise displacement and dummy volumes from an fMRIPrep confounds table."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from bidsapp.core.errors import BadDataError, listing
from bidsapp.core.storage import is_absent, read_json
from bidsapp.tables.numeric import read_array

MOTION = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z")
TISSUE = ("white_matter", "csf")
GLOBAL = ("global_signal",)
COMPONENTS_PER_TISSUE = 5
# fMRIPrep's column for each definition of framewise displacement (FD).
FD_COLUMNS = {"jenkinson": "rmsd", "power": "framewise_displacement"}
POWER_RADIUS_MM = 50
JENKINSON_RADIUS_MM = 80


@dataclass(frozen=True)
class Strategy:
    """Columns to regress out, by how they are expanded."""

    plain: tuple[str, ...] = ()
    lagged: tuple[str, ...] = ()  # R(t), R(t-1) and their squares (Friston 1996, as in DPARSF)
    expanded: tuple[str, ...] = ()  # R(t), R(t) - R(t-1) and their squares (as in fMRIPrep and XCP-D)
    differenced: tuple[str, ...] = ()  # R(t) and R(t) - R(t-1)
    compcor: bool = False  # five components each of white matter and CSF, with their cosine basis

    def in_words(self) -> str:
        """The regressors, for a methods section.

        >>> STRATEGIES["9P"].in_words()
        'the six motion parameters, white matter, csf, global signal'
        """
        expansions = (
            (self.lagged, " with their previous values and the squares of both (Friston et al., 1996)"),
            (self.expanded, " with their differences and the squares of both"),
            (self.differenced, " with their differences"),
            (self.plain, ""),
        )
        parts = []
        for names, how in expansions:
            if names:
                columns = ", ".join(names).replace(", ".join(MOTION), "the six motion parameters")
                parts.append(columns + how)
        if self.compcor:
            parts.append("five CompCor components each of white matter and CSF, with their cosine basis")
        return "; ".join(parts).replace("_", " ")


STRATEGIES = {
    "friston24_gsr": Strategy(TISSUE + GLOBAL, lagged=MOTION),
    "friston24": Strategy(TISSUE, lagged=MOTION),
    "8P": Strategy(MOTION + TISSUE),
    "9P": Strategy(MOTION + TISSUE + GLOBAL),
    "24P": Strategy(expanded=MOTION),
    "27P": Strategy(TISSUE + GLOBAL, expanded=MOTION),
    "32P": Strategy(expanded=MOTION + TISSUE),
    "36P": Strategy(expanded=MOTION + TISSUE + GLOBAL),
    "acompcor": Strategy(differenced=MOTION, compcor=True),
    "acompcor_gsr": Strategy(GLOBAL, differenced=MOTION, compcor=True),
    "none": Strategy(),
}


def modern_name(column: str) -> str:
    """A column's name since fMRIPrep 1.2.

    >>> [modern_name(name) for name in ("X", "RotY", "CSF", "WhiteMatter", "aCompCor01", "Cosine00")]
    ['trans_x', 'rot_y', 'csf', 'white_matter', 'a_comp_cor_01', 'cosine00']
    """
    if column in ("X", "Y", "Z"):
        return f"trans_{column.lower()}"
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=Cor)(?=\d)", "_", column).lower()


def power_fd(motion: NDArray[np.float64]) -> NDArray[np.float64]:
    """FD in mm after Power et al. (2012): the sum of the absolute steps, with turns as arcs on a 50 mm sphere.

    `motion` is volumes x 6: three shifts in mm, then three turns in radians. The first volume gets 0.
    """
    steps = np.abs(np.diff(motion, axis=0, prepend=motion[:1]))
    return np.asarray(steps[:, :3].sum(axis=1) + POWER_RADIUS_MM * steps[:, 3:].sum(axis=1))


def jenkinson_fd(motion: NDArray[np.float64]) -> NDArray[np.float64]:
    """FD in mm after Jenkinson et al. (2002): the RMS displacement within an 80 mm sphere at the centre of rotation.

    `motion` is volumes x 6: three shifts in mm, then three turns in radians. The first volume gets 0.
    """
    poses = np.tile(np.eye(4), (len(motion), 1, 1))
    poses[:, :3, :3] = Rotation.from_euler("xyz", motion[:, 3:]).as_matrix()
    poses[:, :3, 3] = motion[:, :3]
    steps = poses[1:] @ np.linalg.inv(poses[:-1]) - np.eye(4)
    from_turns = JENKINSON_RADIUS_MM**2 / 5 * (steps[:, :3, :3] ** 2).sum(axis=(1, 2))
    from_shifts = (steps[:, :3, 3] ** 2).sum(axis=1)
    return np.concatenate([[0], np.sqrt(from_turns + from_shifts)])


def displacement_from(motion: NDArray[np.float64], metric: str) -> NDArray[np.float64]:
    """FD in mm from the six motion parameters, by the `metric` "jenkinson" or "power"."""
    return jenkinson_fd(motion) if metric == "jenkinson" else power_fd(motion)


def displacement_columns(motion: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
    """Both kinds of FD as a confounds table has them: under fMRIPrep's names, and NaN at the first volume."""
    return {
        FD_COLUMNS["power"]: np.append(np.nan, power_fd(motion)[1:]),
        FD_COLUMNS["jenkinson"]: np.append(np.nan, jenkinson_fd(motion)[1:]),
    }


class Confounds:
    """A confounds table in any of fMRIPrep's three namings.

    Attributes
    ----------
    path
        The file.
    n_volumes
        Its number of rows.
    """

    def __init__(self, path: Path) -> None:
        names, values = read_array(path)
        self.path = path
        self.n_volumes = len(values)
        self._columns = dict(zip(map(modern_name, names), values.T, strict=True))

    def columns(self, names: tuple[str, ...], first_is_undefined: bool = False) -> NDArray[np.float64]:
        """A copy of the columns with these modern names (volumes x names).

        An n/a is an error, except in the first row of columns whose `first_is_undefined`, where it becomes 0.
        """
        absent = [name for name in names if name not in self._columns]
        if absent:
            raise BadDataError(f"{self.path} lacks the columns {listing(absent)}. Choose another --denoise.")
        values = np.array([self._columns[name] for name in names]).reshape(len(names), self.n_volumes).T
        if first_is_undefined:
            values[0] = np.nan_to_num(values[0])
        if np.isnan(values).any():
            row, column = np.argwhere(np.isnan(values))[0]
            raise BadDataError(
                f"{self.path} has n/a in column {names[column]}, at volume {row + 1}. Preprocess this run again."
            )
        return values

    def _starting(self, prefix: str) -> tuple[str, ...]:
        return tuple(name for name in self._columns if name.startswith(prefix))

    def dummy_volumes(self) -> int:
        """The number of leading volumes that were flagged as not yet in steady state."""
        is_flagged = self.columns(self._starting("non_steady_state_outlier")).any(axis=1)
        steady = np.flatnonzero(~is_flagged)
        return int(steady[0]) if len(steady) else self.n_volumes

    def displacement(self, metric: str) -> NDArray[np.float64]:
        """FD in mm at each volume, from the table's own column or else from the motion parameters."""
        if FD_COLUMNS[metric] in self._columns:
            return self.columns((FD_COLUMNS[metric],), first_is_undefined=True)[:, 0]
        return displacement_from(self.columns(MOTION), metric)

    def _compcor(self) -> tuple[str, ...]:
        """fMRIPrep 1.4 to 20 tells the tissues apart only in the sidecar, and older versions not at all."""
        white_matter = self._starting("w_comp_cor")
        csf = self._starting("c_comp_cor")
        sidecar = self.path.with_suffix(".json")
        if not (white_matter and csf) and (sidecar.is_file() or is_absent(sidecar)):
            masks = {name: entry.get("Mask") for name, entry in read_json(sidecar).items() if isinstance(entry, dict)}
            white_matter = tuple(name for name in self._starting("a_comp_cor") if masks.get(name) == "WM")
            csf = tuple(name for name in self._starting("a_comp_cor") if masks.get(name) == "CSF")
        if not (white_matter and csf):
            raise BadDataError(
                f"{self.path} has no separate white-matter and CSF CompCor components. Choose another --denoise."
            )
        return white_matter[:COMPONENTS_PER_TISSUE] + csf[:COMPONENTS_PER_TISSUE] + self._starting("cosine")

    def _with_previous(self, names: tuple[str, ...]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Columns at each volume, and at the one before it. The volume before the first counts as equal to it."""
        now = self.columns(names)
        return now, np.vstack([now[:1], now[:-1]])

    def regressors(self, name: str) -> NDArray[np.float64]:
        """The design (volumes x regressors) of the strategy of this name; see `STRATEGIES`."""
        strategy = STRATEGIES[name]
        parts = [self.columns(strategy.plain)]
        if strategy.compcor:
            parts.append(self.columns(self._compcor()))

        now, before = self._with_previous(strategy.lagged)
        parts += [now, before, now**2, before**2]

        now, before = self._with_previous(strategy.expanded)
        parts += [now, now - before, now**2, (now - before) ** 2]

        now, before = self._with_previous(strategy.differenced)
        parts += [now, now - before]
        return np.hstack(parts)
