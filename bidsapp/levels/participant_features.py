"""The last step for every kind of input: from a run's clean signals to its connectivity."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bidsapp.connectome.connectivity import correlation, dynamic_graphs, mean_correlation
from bidsapp.connectome.denoising import without_damaged
from bidsapp.connectome.signals import RegionalSignals
from bidsapp.core.names import RunFiles
from bidsapp.core.storage import written_together
from bidsapp.derivatives import features
from bidsapp.derivatives.record import AtlasSummary, RunRecord
from bidsapp.inputs.reader import Motion


@dataclass(frozen=True)
class CleanRun:
    """A run that is ready to be correlated.

    Attributes
    ----------
    signals
        The denoised signals on every atlas.
    fd
        Framewise displacement in mm at each volume; NaN if it is unknown.
    kept
        The volumes that are not censored.
    """

    signals: list[RegionalSignals]
    fd: NDArray[np.float64]
    kept: NDArray[np.bool_]


def record_motion(record: RunRecord, motion: Motion) -> None:
    """Note a run's length and motion, before anything can exclude it."""
    record.volumes = len(motion.displacement)
    record.mean_fd = motion.mean
    record.displacement = motion.displacement.round(4).tolist()


def censor_damaged(record: RunRecord, damaged: NDArray[np.bool_], kept: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Take the `damaged` volumes, and those that the record names already, out of the `kept` ones, and record them.

    Raises
    ------
    ExcludedError
        If too few volumes are left.
    """
    damaged = damaged.copy()
    damaged[record.damaged_volumes] = True
    record.damaged_volumes = np.flatnonzero(damaged).tolist()
    return without_damaged(kept, damaged)


def exclude_if_no_atlas_is_usable(record: RunRecord) -> None:
    """A run that one atlas can still use stays, and is left out of each analysis of the others."""
    if all(record.region_problem([name]) for name in record.atlases):
        record.excluded = record.region_problem()


def write_features(files: RunFiles, clean: CleanRun, record: RunRecord) -> None:
    """Write static and dynamic connectivity on each atlas, and add the atlases to the record."""
    recipe = record.recipe
    record.displacement = []  # The outliers table has it from here on.
    record.kept_volumes = int(clean.kept.sum())
    sidecar = record.as_sidecar()
    for signals in clean.signals:
        features.describe_regions(files.root, signals.atlas, signals.regions)
    with written_together():
        features.write_outliers(files, clean.fd, clean.kept, sidecar)
        for signals in clean.signals:
            graphs = dynamic_graphs(signals.values, clean.kept, recipe.window, recipe.stride, recipe.edge_density)
            r = correlation(signals.values[clean.kept])
            features.write_connectome(files, signals, r, graphs, sidecar)
            record.atlases[signals.atlas] = AtlasSummary(
                checksum=signals.checksum,
                regions=len(signals.regions),
                lost_regions=signals.n_lost_regions,
                usable_windows=int(graphs.usable.sum()),
                mean_correlation=mean_correlation(r),
            )
    exclude_if_no_atlas_is_usable(record)
