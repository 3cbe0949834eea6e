"""Tell what kind of data set a folder is, and find its runs."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from bidsapp.connectome.atlas_sources import expand_datasets
from bidsapp.core.errors import MissingInputError, NothingSelectedError, UsageError, listing
from bidsapp.core.names import entities_of
from bidsapp.core.options import Selection, Settings
from bidsapp.inputs.cifti import DenseReader, ParcelReader
from bidsapp.inputs.companions import names_in, plain_entities
from bidsapp.inputs.fmriprep import FmriprepReader
from bidsapp.inputs.giga_connectome import GigaConnectomeReader
from bidsapp.inputs.halfpipe import HalfpipeReader, is_halfpipe
from bidsapp.inputs.matrices import MatrixReader
from bidsapp.inputs.raw import RawReader
from bidsapp.inputs.reader import Reader
from bidsapp.inputs.runs import Run, source_of
from bidsapp.inputs.selection import select
from bidsapp.inputs.timeseries import TimeSeriesReader
from bidsapp.inputs.validator import require_description
from bidsapp.inputs.xcpd import XcpdReader

# The first that recognises a data set reads it.
READERS: tuple[type[Reader], ...] = (
    ParcelReader,
    DenseReader,
    FmriprepReader,
    HalfpipeReader,
    GigaConnectomeReader,
    XcpdReader,
    TimeSeriesReader,
    MatrixReader,
    RawReader,
)
PEOPLE_DESCRIBED = 20

# What to do about files that restdx cannot use, by a part of their names.
_REMEDIES = {
    "desc-denoised": "XCP-D's denoised images are not raw scans, and restdx reads only its parcellated time series: "
    "run XCP-D with --atlases, or give restdx the fMRIPrep output.",
    ".func.gii": "GIFTI surfaces cannot be used: run fMRIPrep with --cifti-output, or with an MNI152 space.",
    "_setting-": "HALFpipe's images cannot be used: add an atlas-based connectivity feature to its spec.",
    ".h5": "giga_connectome's HDF5 files cannot be used: run a version that writes TSV files.",
}


def reader_of(run: Run) -> type[Reader]:
    """The class that reads a run."""
    return next(reader for reader in READERS if reader.kind == run.kind)


def _index(root: Path, participants: Iterable[str]) -> list[Path]:
    """The files that some reader could make a run of. Other files and unselected people are never indexed."""
    from bids.layout import BIDSLayout, BIDSLayoutIndexer  # Workers import this module too, and index nothing.

    labels = "|".join(re.escape(label.removeprefix("sub-")) for label in participants) or "[^/]+"
    endings = "|".join(dict.fromkeys(reader.pattern for reader in READERS))
    other_people = rf"^(?:{re.escape(str(root))})?/(?!sub-(?:{labels})(?:/|$))[^/]+"
    other_folders = r"/sub-[^/]+/(?:ses-[^/]+/)?(?:anat|fmap|dwi|figures|log)(?:/|$)"
    other_files = rf"/func/(?:task-[^/]+/)?(?!task-[^/.]+$|sub-[^/]*(?:{endings})$)[^/]+$"
    ignore = [re.compile(pattern) for pattern in (other_people, other_folders, other_files)]

    indexer = BIDSLayoutIndexer(validate=False, index_metadata=False, ignore=ignore)
    layout = BIDSLayout(root, validate=False, indexer=indexer)
    paths = map(Path, layout.get(return_type="filename"))
    return sorted(path for path in paths if "func" in (path.parent.name, path.parents[1].name))


def _datasets_inside(root: Path) -> list[Path]:
    """The data sets in a folder that is none itself, such as HALFpipe's working folder."""
    if any(root.glob("sub-*/")):
        return []
    folders = sorted([*root.glob("[!.]*/"), *root.glob("derivatives/[!.]*/")])
    return [folder for folder in folders if any(folder.glob("sub-*/"))]


def _describe_files(people: Sequence[Path]) -> str:
    """The kinds of files in the first people's folders, and what to do if they are of a known kind."""
    names = []
    for person in people[:PEOPLE_DESCRIBED]:
        folders = [*person.glob("func/"), *person.glob("ses-*/func/"), *person.glob("ses-*/"), person]
        for folder in folders:
            names += [name for name in names_in(folder) if not name.endswith(".json") and not name.startswith("ses-")]
    if not names:
        return ""
    source = re.compile(r"^(?:(?:sub|ses|task|acq|ce|rec|dir|run|echo)-[^_]+_)+")
    kinds = Counter(source.sub("*_", name) for name in names)
    remedies = [remedy for part, remedy in _REMEDIES.items() if any(part in name for name in names)]
    return " ".join([f" Their folders hold: {listing((kind for kind, _ in kinds.most_common()), 8)}.", *remedies])


def _nothing_usable(root: Path, selection: Selection) -> NothingSelectedError:
    """An error that says what the folder holds in place of runs."""
    people = sorted(root.glob("sub-*/"))
    if not people and any(root.glob("atlas-*_description.json")):
        return NothingSelectedError(f"{root} holds atlases, and no participants. Give it to --atlases.")
    inside = _datasets_inside(root)
    if inside:
        return NothingSelectedError(
            f"{root} has no participants itself. Give one of the data sets in it: {listing(inside)}."
        )
    labels = {"sub-" + label.removeprefix("sub-") for label in selection.participant_label}
    asked = f" for {listing(selection.participant_label)}" if labels else ""
    message = f"{root} has no BOLD runs or time series{asked}."
    if not people:
        return NothingSelectedError(f"{message} It has no sub-* folders, only: {listing(names_in(root), 8)}.")
    message += f" Its participants are: {listing(person.name for person in people)}."
    selected = [person for person in people if not labels or person.name in labels]
    return NothingSelectedError(message + _describe_files(selected))


def find_runs(root: Path, selection: Selection, atlases: Sequence[str] = ()) -> list[Run]:
    """The selected runs of the data set at `root`, whatever its kind.

    `atlases` are the values of --atlases. They decide between the volumes and the surfaces of fMRIPrep.
    """
    root = root.resolve()
    paths = _index(root, selection.participant_label)
    for reader in READERS:
        matching = list(filter(reader.matches, paths))
        if not matching or not reader.recognises(root, matching, atlases):
            continue
        by_source = defaultdict(list)
        for path in select(matching, lambda path: entities_of(path.name), selection, root):
            by_source[source_of(path.name)].append(path)
        return reader.distinct_runs([Run(root, source, reader.kind, tuple(its)) for source, its in by_source.items()])
    raise _nothing_usable(root, selection)


def with_raw_scans(runs: list[Run], bids_dir: Path, selection: Selection) -> list[Run]:
    """Tie derivative runs to their raw scans. A raw run without a derivative stays in the list, with no files."""
    try:
        scans = [run for run in find_runs(bids_dir, selection) if run.kind == RawReader.kind]
    except NothingSelectedError:  # BIDS_DIR may hold just the phenotypes.
        return runs

    def meaning(run: Run) -> frozenset[tuple[str, str]]:
        return frozenset(plain_entities(run.source).items())

    by_name = {scan.source: scan for scan in scans}
    by_meaning = {meaning(scan): scan for scan in scans}
    tied = [replace(run, raw=by_name.get(run.source) or by_meaning.get(meaning(run))) for run in runs]
    used = {run.raw.source for run in tied if run.raw}
    unused = [scan for scan in scans if scan.source not in used]
    return tied + [Run(runs[0].root, scan.source, runs[0].kind, files=(), raw=scan) for scan in unused]


def find_input(settings: Settings) -> list[Run]:
    """The runs that a command's BIDS_DIR, --derivatives and selection mean."""
    root = settings.derivatives or settings.bids_dir
    if not root.is_dir():
        raise MissingInputError(f"--derivatives {root} is not a folder.")
    is_described = (root / "dataset_description.json").exists()
    if not settings.skip_bids_validation and (is_described or not (is_halfpipe(root) or _datasets_inside(root))):
        require_description(root)
    runs = find_runs(root, settings.selection, expand_datasets(settings.atlases))
    if not settings.derivatives:
        return runs
    if runs[0].kind == RawReader.kind:
        raise UsageError(f"--derivatives {root} holds raw scans. Give it as BIDS_DIR, without --derivatives.")
    return with_raw_scans(runs, settings.bids_dir, settings.selection)
