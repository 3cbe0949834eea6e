"""One run of the participant level: reuse what is finished, make the rest, and record it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bidsapp import __version__
from bidsapp.connectome.atlases import AnyAtlas, Atlas
from bidsapp.connectome.cifti import CiftiAtlas
from bidsapp.core.errors import ExcludedError
from bidsapp.core.names import RunFiles
from bidsapp.core.options import Recipe, Settings
from bidsapp.core.storage import digest
from bidsapp.derivatives import upkeep
from bidsapp.derivatives.record import AtlasSummary, RunRecord, readable_record, write_record
from bidsapp.derivatives.sources import SOURCE_GONE, source_checksums
from bidsapp.inputs.cifti import CiftiReader
from bidsapp.inputs.discovery import reader_of
from bidsapp.inputs.fmriprep import FmriprepReader
from bidsapp.inputs.matrices import MatrixReader
from bidsapp.inputs.reader import Reader
from bidsapp.inputs.runs import Run, sources_of
from bidsapp.inputs.timeseries import TimeSeriesReader
from bidsapp.levels.participant_features import write_features
from bidsapp.levels.participant_images import clean_image, draw_pictures, require_in_space
from bidsapp.levels.participant_matrices import store_matrices
from bidsapp.levels.participant_signals import clean_cifti, clean_time_series

if TYPE_CHECKING:  # It brings in nipype, which only raw input needs.
    from bidsapp.levels.participant_raw import RawPerson


@dataclass(frozen=True)
class Job:
    """What all runs of a command share.

    Attributes
    ----------
    settings
        The options.
    regions
        Every chosen atlas, as `Reader` takes them.
    atlases
        The atlases that signals are extracted with, by name. Input that is signals already has none.
    """

    settings: Settings
    regions: Mapping[str, Sequence[str]]
    atlases: Mapping[str, AnyAtlas]

    def reader(self, run: Run) -> Reader:
        """The reader of one run."""
        return reader_of(run)(run, self.settings, self.regions)


def _fingerprint(reader: Reader, checksums: dict[str, str], files: RunFiles, raw: "RawPerson | None") -> str:
    """A checksum of all that the run's features depend on, apart from the atlases."""
    if raw:
        return digest(reader.recipe, raw.fingerprint(files))
    return digest(__version__, reader.recipe, checksums, reader.stated())


def _earlier_work(files: RunFiles, fingerprint: str, recipe: Recipe) -> tuple[RunRecord, upkeep.Losses]:
    """The record of what was made from these very inputs, and what is lost of it. Anything else is deleted."""
    earlier = readable_record(files)
    if earlier is None or earlier.fingerprint != fingerprint:
        upkeep.remove_features(files)
        return RunRecord(recipe=recipe), upkeep.Losses(missing=[], damaged=[])
    return earlier, upkeep.find_losses(files, earlier)


def _finished_atlases(earlier: RunRecord, losses: upkeep.Losses, job: Job) -> dict[str, AtlasSummary]:
    """Those whose files are all sound, and which were made with the very atlas that now has their name."""
    return {
        name: summary
        for name, summary in earlier.atlases.items()
        if not losses.affect(name) and (name not in job.atlases or job.atlases[name].checksum == summary.checksum)
    }


def _make_features(
    reader: Reader, atlases: Sequence[AnyAtlas], files: RunFiles, record: RunRecord, raw: "RawPerson | None"
) -> None:
    """The record fills as the steps go, so that an excluded run keeps what was learnt until then."""
    if isinstance(reader, TimeSeriesReader):
        write_features(files, clean_time_series(reader, record), record)
    elif isinstance(reader, MatrixReader):
        store_matrices(reader, files, record)
    elif isinstance(reader, CiftiReader):
        surfaces = [atlas for atlas in atlases if isinstance(atlas, CiftiAtlas)]
        write_features(files, clean_cifti(reader, surfaces, record), record)
    else:
        if raw:
            image = raw.preprocess(files, record)
        else:
            assert isinstance(reader, FmriprepReader)
            image = reader.image()
        volumes = [atlas for atlas in atlases if isinstance(atlas, Atlas)]
        clean = clean_image(image, volumes, reader.recipe, record)
        draw_pictures(files, image, volumes, clean)
        if not raw:
            require_in_space(clean, image)
        write_features(files, clean, record)


def process_run(run: Run, job: Job, raw: "RawPerson | None") -> tuple[RunRecord, bool]:
    """Bring a run's features up to date. Returns its record, and whether it was up to date already."""
    files = RunFiles(job.settings.output_dir, run.source)
    reader = job.reader(run)
    checksums = source_checksums(files, raw.inputs(files) if raw else reader.watched_files, run.root)
    fingerprint = _fingerprint(reader, checksums, files, raw)
    scanner = reader.scanner()
    earlier, losses = _earlier_work(files, fingerprint, reader.recipe)
    has_returned = earlier.excluded == SOURCE_GONE
    if has_returned:
        earlier.excluded = None

    finished = _finished_atlases(earlier, losses, job)
    todo = [name for name in reader.atlases if name not in finished]
    if losses.spoil_all_atlases or (raw and raw.lacks_output(files)):
        todo = reader.atlases
    is_excluded_on_any_atlas = earlier.excluded and not earlier.region_problem()
    if is_excluded_on_any_atlas or not todo:
        # No feature depends on the scanner, so learning it redoes nothing.
        if has_returned or (scanner and scanner != earlier.scanner):
            earlier.scanner = scanner or earlier.scanner
            earlier.atlases = finished
            write_record(files, earlier)
        return earlier, True

    record = RunRecord(
        sources=sources_of(raw.inputs(files) if raw else reader.inputs, run.root),
        source_checksums=checksums,
        recipe=reader.recipe,
        not_applied=reader.options_not_applied(),
        scanner=scanner,
        damaged_volumes=earlier.damaged_volumes,  # The atlases share one table of censored volumes.
        atlases={name: summary for name, summary in finished.items() if name not in todo},
        fingerprint=fingerprint,
    )
    upkeep.make_room(files, earlier, todo)
    upkeep.remove_damaged(files, earlier, losses)
    try:
        _make_features(reader, [job.atlases[name] for name in todo if name in job.atlases], files, record, raw)
        record.output_checksums = upkeep.output_checksums(files, record)
    except ExcludedError as reason:
        record.excluded = str(reason)
    write_record(files, record)
    return record, False
