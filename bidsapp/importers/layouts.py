"""Tell from the names in a plain folder whose each file is, and which atlas it is of."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bidsapp.core.errors import BadDataError, UsageError, listing
from bidsapp.core.names import bids_label, entities_of
from bidsapp.importers.array_files import ARRAY_SUFFIXES
from bidsapp.importers.download import REST, visible
from bidsapp.tables.identifiers import loose

TABLE_SUFFIXES = (".tsv", ".csv", ".txt", ".1D", ".xlsx")
SUFFIXES = TABLE_SUFFIXES + ARRAY_SUFFIXES

_PHENOTYPES = re.compile(r"participants|phenotyp.*|demographics?", re.IGNORECASE)
_NOT_A_SCAN = re.compile(
    r"(?:participants|phenotyp|demographic|readme|license|changes).*"
    r"|(?:(?:roi|region|node|subject)[ _-]?)?(?:labels|names|ids)|regions|subjects"
    r"|(?:.*[_-])?(?:motion|confounds|outliers)(?:[_-].*)?|rp_.*",
    re.IGNORECASE,
)
_KNOWN_ATLAS = re.compile(
    r"(?<![a-z0-9])(?:(?P<AAL>aal(?:116)?)|(?P<HO>ho|harvard[_-]?oxford)|(?:cc|craddock)[_-]?(?P<CC>[24]00)"
    r"|schaefer[_-]?(?P<Schaefer>\d+00))(?![a-z0-9])",
    re.IGNORECASE,
)
_BIDS_NAME = re.compile(r"sub-[a-zA-Z0-9]+[_.]")
_WORD_BOUNDARY = re.compile(r"(?<=[_. -])|(?=[_. -])")
_RUN_ENTITIES = ("ses", "task", "acq", "dir", "run")


@dataclass(frozen=True)
class PlacedFile:
    """A file with the ID of its person, the rest of its BIDS name, and its atlas ("" if the folder has only one)."""

    path: Path
    identifier: str
    entities: str
    atlas: str


def _has_suffix(path: Path, suffixes: Sequence[str]) -> bool:
    return path.suffix.lower() in map(str.lower, suffixes)


def find_phenotypes(source: Path, target: Path) -> Path | None:
    """The table in `source`, or beside that file, that is called participants, phenotypes or the like."""
    paths = sorted(source.parent.iterdir()) if source.is_file() else visible(source, "*")
    tables = [path for path in paths if _has_suffix(path, TABLE_SUFFIXES) and _PHENOTYPES.fullmatch(path.stem)]
    tables = [path for path in tables if not path.resolve().is_relative_to(target.resolve())]
    plainly_named = [path for path in tables if re.fullmatch(r"participants|phenotypes?", path.stem, re.IGNORECASE)]
    if not plainly_named and len(tables) > 1:
        raise UsageError(f"{source} has several tables of phenotypes: {listing(tables)}. Name one with --phenotypes.")
    return next(iter(plainly_named or tables), None)


def find_scan_files(source: Path, target: Path, others: Sequence[Path]) -> list[Path]:
    """The files that may hold a scan. `others` have another use, and the new data set `target` may lie inside."""
    taken = {path.resolve() for path in others}
    paths = []
    for path in visible(source, "*"):
        if not _has_suffix(path, SUFFIXES) or _NOT_A_SCAN.fullmatch(path.stem):
            continue
        if path.resolve() not in taken and not path.resolve().is_relative_to(target.resolve()):
            paths.append(path)
    return paths


def _count_shared(word_lists: Sequence[list[str]]) -> int:
    """How many words all the lists start with. A single list shares none."""
    if len(word_lists) < 2:
        return 0
    count = 0
    for words in zip(*word_lists, strict=False):
        if len(set(words)) > 1:
            break
        count += 1
    return count


def _without_shared_end(names: Sequence[str]) -> list[str]:
    word_lists = [_WORD_BOUNDARY.split(name) for name in names]
    count = _count_shared([words[::-1] for words in word_lists])
    return ["".join(words[: len(words) - count]) for words in word_lists]


def _without_shared_start(names: Sequence[str]) -> list[str]:
    """From the first word with a digit on, a shared start stays: it is likely part of the ID, as S1 is."""
    word_lists = [_WORD_BOUNDARY.split(name) for name in names]
    shared = word_lists[0][: _count_shared(word_lists)]
    with_digits = [index for index, word in enumerate(shared) if re.search(r"\d", word)]
    count = with_digits[0] if with_digits else len(shared)
    return ["".join(words[count:]) for words in word_lists]


def _count_listed(identifiers: Sequence[str], listed: set[str]) -> int:
    return len(listed & set(map(loose, identifiers)))


def identifiers_of(paths: Sequence[Path], listed: set[str]) -> list[str]:
    """Each file's ID: the reading of the names that gives every file its own, and that most `listed` IDs match."""
    stems = [path.stem for path in paths]
    trimmed = _without_shared_end(stems)
    readings = [trimmed, stems, _without_shared_start(trimmed), [path.parent.name for path in paths]]
    usable = [reading for reading in readings if all(reading) and len(set(reading)) == len(paths)]
    if not usable:
        twice = [stem for stem, count in Counter(stems).items() if count > 1]
        raise BadDataError(f"Several tables are called {listing(twice, 3)}. Name each like sub-01_ses-1_run-1.csv.")
    return max(usable, key=lambda reading: _count_listed(reading, listed))


def known_atlas(text: str) -> str | None:
    """The atlas that a name mentions.

    Harvard-Oxford is called HO, since its regions come in many orders and must not pass for those of the built-in one.

    >>> [known_atlas(name) for name in ("timeseries_aal", "P1_Schaefer-200", "rois_ho", "cohort")]
    ['AAL', 'Schaefer200', 'HO', None]
    """
    match = _KNOWN_ATLAS.search(text)
    if not match or not match.lastgroup:
        return None
    size = match[match.lastgroup] if match.lastgroup in ("CC", "Schaefer") else ""
    return match.lastgroup + size


def _stated_atlas(path: Path) -> str | None:
    entities = entities_of(path.name)
    label = entities.get("atlas") or entities.get("seg")
    if label:
        return known_atlas(label) or label
    return known_atlas(path.stem) or known_atlas(path.parent.name)


def _atlases_of_grid(paths: Sequence[Path], listed: set[str]) -> list[str] | None:
    """Where every folder has files of the same names, either the names or the folders are atlases."""
    folders = [path.parent.name for path in paths]
    names = [path.stem.replace(path.parent.name, "") for path in paths]
    n_folders = len(set(folders))
    n_names = len(set(names))
    is_grid = n_names > 1 and len(paths) > max(n_folders, n_names) and 2 * len(paths) > n_folders * n_names
    if not is_grid or len(set(zip(folders, names, strict=True))) < len(paths):
        return None
    folders_are_people = (_count_listed(folders, listed), n_folders) >= (_count_listed(names, listed), n_names)
    labels = names if folders_are_people else folders
    distinct = sorted(set(labels))
    trimmed = _without_shared_start(_without_shared_end(distinct))
    atlases = [known_atlas(short) or bids_label(short) for short in trimmed]
    if not all(atlases) or len(set(atlases)) < len(atlases):
        atlases = [bids_label(label) or "custom" for label in distinct]
    atlas_of = dict(zip(distinct, atlases, strict=True))
    return [atlas_of[label] for label in labels]


def _atlases_of(paths: Sequence[Path], listed: set[str]) -> list[str]:
    stated = [_stated_atlas(path) for path in paths]
    if all(stated) and len(set(stated)) > 1:
        return [atlas or "" for atlas in stated]
    run_names = {(entities_of(path.name).get("sub"), _run_entities(path)) for path in paths}
    if all(_BIDS_NAME.match(path.name) for path in paths) and len(run_names) == len(paths):
        return [""] * len(paths)
    return _atlases_of_grid(paths, listed) or [""] * len(paths)


def _run_entities(path: Path) -> str:
    entities = {"task": "rest"} | entities_of(path.name)
    return "_".join(f"{key}-{entities[key]}" for key in _RUN_ENTITIES if key in entities)


def place_files(paths: Sequence[Path], listed: set[str]) -> list[PlacedFile]:
    """Whose each file is, and of which atlas. `listed` has the `loose` IDs of the phenotypes, which settle doubts."""
    by_atlas = defaultdict(list)
    for path, atlas in zip(paths, _atlases_of(paths, listed), strict=True):
        by_atlas[atlas].append(path)

    has_bids_names = all(_BIDS_NAME.match(path.name) for path in paths)
    placed = []
    for atlas, its_paths in by_atlas.items():
        if has_bids_names:
            for path in its_paths:
                placed.append(PlacedFile(path, entities_of(path.name)["sub"], _run_entities(path), atlas))
            continue
        identifiers = identifiers_of(its_paths, listed)
        is_alone_in_folder = atlas and len(its_paths) == 1 and len({path.parent for path in paths}) < len(paths)
        if is_alone_in_folder:
            identifiers = [its_paths[0].parent.name]
        for path, identifier in zip(its_paths, identifiers, strict=True):
            placed.append(PlacedFile(path, identifier, REST, atlas))
    return placed
