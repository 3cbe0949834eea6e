"""Tie an imported data set to its download, so that importing again leaves nothing stale and mixes in no other."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec
import numpy as np

from bidsapp.core.errors import CannotWriteError, RestdxError, listing
from bidsapp.core.integrity import file_checksum
from bidsapp.core.names import RunFiles
from bidsapp.core.runtime import log
from bidsapp.core.storage import read_json, write_json
from bidsapp.derivatives.datasets import PEOPLE_COMPARED, PEOPLE_THAT_PROVE
from bidsapp.importers.download import SourceRun
from bidsapp.tables.numeric import read_array

# The checksum of each file that a run was read from, by its path within the download.
Originals = dict[str, str]


class Provenance(msgspec.Struct, rename="pascal"):
    """What `code/imported.json` holds: where the `download` lay, and the originals of each of its `runs`, by name."""

    download: str
    runs: dict[str, Originals]


def _read_provenance(path: Path) -> Provenance | None:
    """None for a first import, for one of format 1, and if the file is damaged."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=Provenance)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def _imported_runs(root: Path) -> set[str]:
    sidecars = [*root.glob("sub-*/func/*_atlas-*.json"), *root.glob("sub-*/ses-*/func/*_atlas-*.json")]
    return {path.name.split("_atlas-")[0] for path in sidecars}


def _imported_files(files: RunFiles) -> Iterator[Path]:
    """The files that an import wrote for a run. Their sidecars name the originals, which a user's would not."""
    sidecars = [
        path for path in files.folder.glob(f"{files.source}_atlas-*.json") if "OriginalFiles" in read_json(path)
    ]
    if sidecars:
        yield files.named("motion.tsv")
    for sidecar in sidecars:
        yield sidecar.with_suffix(".tsv")
        yield sidecar


def _holds_signals_of(root: Path, run: SourceRun) -> bool:
    """Whether the data set at `root` has this run with these very values."""
    with suppress(RestdxError):
        for atlas, (_, values) in run.read().atlases.items():
            _, stored = read_array(RunFiles(root, run.name).timeseries(atlas))
            if stored.shape == values.shape and np.allclose(stored, values, equal_nan=True):
                return True
    return False


def _set_aside(root: Path, names: Sequence[str]) -> None:
    """Move runs out of the data set. They are not deleted, as their originals may be gone for good."""
    for name in names:
        files = RunFiles(root, name)
        for path in [path for path in _imported_files(files) if path.exists()]:
            aside = root / "code" / "removed" / path.relative_to(root)
            aside.parent.mkdir(parents=True, exist_ok=True)
            path.replace(aside)
        with suppress(OSError):  # The folder holds other runs, or the user's files.
            os.removedirs(files.folder)
    if names:
        log.warning(
            "%d runs have changed or are no longer in the download. What was imported of them before is now in %s: %s.",
            len(names),
            root / "code" / "removed",
            listing(names, 5),
        )


def prepare_import(root: Path, download: Path, runs: Sequence[SourceRun]) -> None:
    """Make the data set at `root` ready for the `runs` of the folder `download`.

    Another download than before is refused. Runs whose originals were deleted, renamed or changed are set aside.
    """

    @cache
    def checksum_now(name: str) -> str | None:
        return file_checksum(download / name) if (download / name).is_file() else None

    current = {}
    for run in runs:
        names = [os.path.relpath(path, download) for path in run.files]
        current[run.name] = {name: checksum_now(name) or "" for name in names}
    in_use = {name for originals in current.values() for name in originals}

    path = root / "code" / "imported.json"
    earlier = _read_provenance(path)
    place = download.resolve().as_uri()
    kept: dict[str, Originals] = {}
    if earlier:
        then = {name: checksum for originals in earlier.runs.values() for name, checksum in originals.items()}
        shares_a_file = not set(then.values()).isdisjoint(map(checksum_now, in_use | then.keys()))
        is_same = shares_a_file or (earlier.download == place and len(earlier.runs) < PEOPLE_THAT_PROVE)
        for run_name, originals in earlier.runs.items():
            is_unchanged = all(checksum_now(name) == checksum for name, checksum in originals.items())
            went_to_another_run = run_name not in current and not in_use.isdisjoint(originals)
            if is_unchanged and not went_to_another_run:
                kept[run_name] = originals
        stale = earlier.runs.keys() - kept.keys()
    else:
        imported = _imported_runs(root)
        again = [run for run in runs if run.name in imported]
        is_same = not imported or any(_holds_signals_of(root, run) for run in again[:PEOPLE_COMPARED])
        stale = imported - current.keys()
    if not is_same and _imported_runs(root):
        raise CannotWriteError(
            f"{root} holds another download: none of its scans is in {download}. Import into a new folder. To pool "
            "two studies, run the participant level on each, and give both to the group level with --features."
        )

    _set_aside(root, sorted(stale))
    merged = {name: kept.get(name, {}) | current.get(name, {}) for name in sorted(kept.keys() | current.keys())}
    write_json(path, msgspec.to_builtins(Provenance(download=place, runs=merged)))
