"""Foresee what the participant level will make of a run. It asks the same reader, and reads no voxel."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bidsapp.connectome.connectivity import usable_windows
from bidsapp.connectome.motion import motion_problem
from bidsapp.core.errors import ExcludedError, RestdxError
from bidsapp.core.options import Settings
from bidsapp.core.storage import is_absent
from bidsapp.derivatives.record import AtlasSummary, RunRecord
from bidsapp.inputs.cifti import CiftiReader
from bidsapp.inputs.matrices import MatrixReader
from bidsapp.inputs.reader import Motion, Reader
from bidsapp.inputs.runs import Run
from bidsapp.inputs.timeseries import TimeSeriesReader
from bidsapp.levels.participant_features import record_motion
from bidsapp.levels.participant_matrices import record_matrices
from bidsapp.levels.participant_run import Job
from bidsapp.levels.participant_signals import clean_time_series

# In mm; 0 is off.
FD_THRESHOLDS = (0.1, 0.15, 0.2, 0.3, 0.5, 0.0)


@dataclass
class Forecast:
    """What is expected of one run.

    Attributes
    ----------
    run, record
        The run, and the record that it would get, as far as that can be known.
    files
        The images or tables that would be read.
    volumes, voxels
        Its length with the dummy volumes, and the size of a volume.
    absent
        The files that it needs and whose content DataLad has not fetched.
    failure
        Why it would fail.
    remark
        What else the user should know.
    survives
        By FD threshold, whether it would pass. Empty if its motion is not known volume by volume.
    """

    run: Run
    record: RunRecord
    files: list[Path] = field(default_factory=list)
    volumes: int | None = None
    voxels: int | None = None
    absent: list[Path] = field(default_factory=list)
    failure: str | None = None
    remark: str | None = None
    survives: dict[float, bool] = field(default_factory=dict)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Keep the first failure or exclusion, and go on to learn what else can be learnt."""
        try:
            yield
        except RestdxError as error:
            self.failure = self.failure or str(error).replace(f"{self.run.root}/", "")
        except ExcludedError as reason:
            self.record.excluded = self.record.excluded or str(reason)


def thresholds(settings: Settings) -> list[float]:
    """The usual FD thresholds and the user's own, from the strictest to none."""
    return sorted({*FD_THRESHOLDS, settings.recipe.fd_thresh}, key=lambda threshold: threshold or np.inf)


def _survives(reader: Reader, motion: Motion, threshold: float) -> bool:
    try:
        reader.kept_volumes(motion, threshold)
    except ExcludedError:
        return False
    return motion_problem(motion.mean, threshold) is None


def _foresee_censoring(forecast: Forecast, reader: Reader) -> NDArray[np.bool_] | None:
    """The volumes that would be kept, if the run's motion is known before it is processed."""
    motion = reader.motion()
    if motion is None:
        return None
    record_motion(forecast.record, motion)
    forecast.volumes = forecast.volumes or len(motion.displacement) + motion.dummy_volumes
    if motion.is_measured:
        forecast.survives = {value: _survives(reader, motion, value) for value in thresholds(reader.settings)}
    if isinstance(reader, TimeSeriesReader):  # Signals are small, so they go through the real step.
        return clean_time_series(reader, forecast.record).kept
    return reader.kept_volumes(motion, reader.recipe.fd_thresh)


def _foresee_atlases(forecast: Forecast, reader: Reader, kept: NDArray[np.bool_] | None) -> None:
    """Only signals tell their regions. With images, everyone gets the same atlas, so any one checksum will do."""
    if kept is None:
        kept = np.ones(forecast.volumes or reader.recipe.window, bool)
    windows = int(usable_windows(kept, reader.recipe.window, reader.recipe.stride).sum())
    summaries = {
        name: AtlasSummary(checksum=name, regions=0, lost_regions=0, usable_windows=windows) for name in reader.atlases
    }
    if isinstance(reader, TimeSeriesReader) and not forecast.failure:
        for signals in reader.signals:
            summaries[signals.atlas].checksum = signals.checksum
            summaries[signals.atlas].regions = len(signals.regions)
            summaries[signals.atlas].lost_regions = signals.n_lost_regions
    forecast.record.atlases = summaries
    if not windows:
        forecast.remark = forecast.remark or "no usable window fits: static connectivity only"


def _foresee(forecast: Forecast, reader: Reader, job: Job) -> None:
    record = forecast.record
    forecast.files = reader.data_files
    record.not_applied = list(reader.never_applied)
    with forecast.attempt():
        record.repetition_time = reader.repetition_time()
        record.scanner = reader.scanner()
    with forecast.attempt():
        forecast.volumes, forecast.voxels = reader.size()
        record.not_applied = reader.options_not_applied()
        if isinstance(reader, CiftiReader):
            reader.check_atlases(list(job.atlases.values()))
    kept = None
    with forecast.attempt():
        kept = _foresee_censoring(forecast, reader)
        record.kept_volumes = 0 if kept is None else int(kept.sum())
        forecast.remark = reader.remark(kept)
    if isinstance(reader, MatrixReader):
        with forecast.attempt():
            record_matrices(reader, record)
    else:
        _foresee_atlases(forecast, reader, kept)

    needed = reader.inputs
    if forecast.failure:  # Every sidecar has been read otherwise.
        needed = needed + reader.sidecars
    forecast.absent = sorted({path for path in needed if is_absent(path)})


def foresee(run: Run, job: Job) -> Forecast:
    """What the participant level would make of a run. It raises nothing that concerns only this run."""
    forecast = Forecast(run, RunRecord(recipe=job.settings.recipe))
    with forecast.attempt():
        _foresee(forecast, job.reader(run), job)
    forecast.record.displacement = []  # Thousands of these go back to the main process.
    return forecast
