"""What the learning code is given: arrays with a row per scan, where a scan is one session of one person."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bidsapp.core.arrays import Array
from bidsapp.core.storage import digest
from bidsapp.learning.targets import Target
from bidsapp.models.dynamic import DynamicRun


@dataclass(frozen=True)
class Samples:
    """Who was scanned, and what is known of them apart from their brain. Every array has a row per scan.

    Attributes
    ----------
    groups
        Equal for scans that must share a fold: one person's, a family's, or duplicates.
    labels
        As `target` defines them.
    covariates
        scans x columns: the numbers whose effects ComBat keeps.
    confounds
        scans x columns: what the analysis controls for beside site. NaN where unknown.
    predictors
        scans x columns: clinical or structural measures that may predict beside the brain. NaN where unknown.
    """

    participants: Array
    sessions: Array
    sites: Array
    groups: Array
    labels: Array
    covariates: Array
    confounds: Array
    predictors: Array
    target: Target

    def __len__(self) -> int:
        return len(self.labels)

    def subset(self, rows: Array) -> Self:
        """The scans at `rows`, which are indices or a mask."""
        arrays = {name: values[rows] for name, values in vars(self).items() if name != "target"}
        return replace(self, **arrays)

    @property
    def outcomes(self) -> Array:
        """scans x outcomes."""
        return self.target.outcomes(self.labels)

    @property
    def names(self) -> list[str]:
        """Such as sub-01 or sub-01_ses-2."""
        return ["_".join(filter(None, pair)) for pair in zip(self.participants, self.sessions, strict=True)]


def identities(samples: Samples) -> dict[str, Array]:
    """The columns that say whose scan a row is."""
    return {
        "participant_id": samples.participants,
        "session_id": np.where(samples.sessions == "", "n/a", samples.sessions),
    }


@dataclass(frozen=True)
class DynamicScans:
    """Some scans' runs in a few flat arrays, which workers share as memory maps.

    `runs` has a row per run: its scan, and the ends of its volumes and of its windows in the flat arrays.
    """

    signals: Array
    edges: Array
    starts: Array
    runs: Array
    length: int
    n_scans: int

    @classmethod
    def pack(cls, scans: Sequence[Sequence[DynamicRun]]) -> Self:
        """From each scan's runs. A run without a usable window is left out."""
        owners = [index for index, scan in enumerate(scans) for run in scan if len(run.starts)]
        runs = [run for scan in scans for run in scan if len(run.starts)]
        if not runs:
            nothing = np.empty(0)
            return cls(nothing, nothing, nothing, runs=np.empty((0, 3), int), length=0, n_scans=len(scans))
        volume_ends = np.cumsum([len(run.signals) for run in runs])
        window_ends = np.cumsum([len(run.starts) for run in runs])
        return cls(
            signals=np.concatenate([run.signals for run in runs]),
            edges=np.concatenate([run.edges for run in runs]),
            starts=np.concatenate([run.starts for run in runs]),
            runs=np.column_stack([owners, volume_ends, window_ends]),
            length=runs[0].length,
            n_scans=len(scans),
        )

    def unpack(self) -> Array:
        """An object array with each scan's list of runs, which is empty if it has no usable window."""
        scans = np.fromiter(([] for _ in range(self.n_scans)), object)
        signals = np.split(np.asarray(self.signals), self.runs[:, 1])
        edges = np.split(np.asarray(self.edges), self.runs[:, 2])
        starts = np.split(np.asarray(self.starts), self.runs[:, 2])
        for number, owner in enumerate(self.runs[:, 0]):
            scans[owner].append(DynamicRun(signals[number], edges[number], starts[number], self.length))
        return scans


@dataclass(frozen=True)
class Connectomes:
    """One atlas. `edges` is Fisher z (scans x upper triangle), NaN for lost regions and for scans without the atlas.

    `amplitudes` (scans x regions) are as `relative_amplitudes` gives them, or None without signals.
    `dynamic` is in parts, one after the other: joining them would need their memory twice.
    """

    atlas: str
    checksum: str
    regions: tuple[str, ...]
    edges: Array
    dynamic: tuple[DynamicScans, ...] = ()
    amplitudes: Array | None = None

    def dynamic_scans(self) -> Array:
        """An object array with each scan's list of runs, which is empty if it has no usable window."""
        return np.concatenate([part.unpack() for part in self.dynamic])

    @property
    def has_windows(self) -> Array:
        """For each scan, whether it has a usable window."""
        return np.concatenate([np.isin(np.arange(part.n_scans), part.runs[:, 0]) for part in self.dynamic])

    @cached_property
    def static_checksum(self) -> str:
        """Of `edges`."""
        return digest(self.edges)

    @cached_property
    def dynamic_checksum(self) -> str:
        """Of the signals and the graphs."""
        return digest(*(value for part in self.dynamic for value in vars(part).values()))

    @cached_property
    def windows(self) -> list[int]:
        """The number of usable windows in each run that has any."""
        return [count for part in self.dynamic for count in np.diff(part.runs[:, 2], prepend=0).tolist()]

    @property
    def megabytes(self) -> float:
        """The memory that these features take."""
        return (self.edges.nbytes + sum(part.signals.nbytes + part.edges.nbytes for part in self.dynamic)) / 1e6
