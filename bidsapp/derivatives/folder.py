"""A data set that restdx writes, as a whole: which folders it may take, and how it describes them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bidsapp import __version__
from bidsapp.core.errors import CannotWriteError
from bidsapp.core.integrity import is_whole
from bidsapp.core.names import recipe_file
from bidsapp.core.storage import read_json, remove_partials, write_json, write_text
from bidsapp.derivatives.formats import FORMAT_VERSION, check_format

BIDS_VERSION = "1.11.0"
OUTPUT_NAME = "restdx features and analyses"
DATASET_DESCRIPTION = "dataset_description.json"

# Time series and matrices are not in the BIDS schema yet (BEP012, BEP017).
_BIDSIGNORE = """\
logs
group
predict
replaced
*.html
*_timeseries.*
*_relmat.*
*_stat-coverage_bold.*
*_outliers.*
*_motion.tsv
*_qc.json
*_boldref.*
*_xfm.*
figures
"""
_README = """\
This data set was written by restdx, a BIDS-App for resting-state fMRI. The JSON file beside each data file
names its sources and settings. It is for research use only: nothing here is a diagnosis or a suicide-risk
assessment.
"""

# Names under which restdx writes, and so must find nobody else's files in a folder that it has not described yet.
_RESERVED = ("sub-*", "tpl-*", "atlas-*", "quality.html")


def _has_features(root: Path) -> bool:
    return recipe_file(root).exists()


def own_description(root: Path) -> dict[str, Any]:
    """The description of a data set that restdx wrote. It is empty if there is none, or if it has to be made again."""
    path = root / DATASET_DESCRIPTION
    if not is_whole(path) and (_has_features(root) or not path.exists() or not path.stat().st_size):
        return {}
    description = read_json(path)
    tools = description.get("GeneratedBy")
    if not isinstance(tools, list) or not any(isinstance(one, dict) and one.get("Name") == "restdx" for one in tools):
        raise CannotWriteError(f"{root} holds a data set that restdx did not write. Choose another folder.")
    check_format(description, path)
    return description


def _complete_bidsignore(path: Path) -> None:
    """Add the lines that an earlier release did not need, and keep the user's."""
    lines = path.read_text(encoding="utf-8", errors="replace").splitlines() if is_whole(path) else []
    missing = [line for line in _BIDSIGNORE.splitlines() if line not in lines]
    if missing:
        write_text(path, "\n".join([*lines, *missing, ""]))


def describe_dataset(root: Path, name: str, links: dict[str, Path] | None = None) -> None:
    """Make `root` a derivative data set, unless it already is somebody else's.

    What the user added to an earlier description, such as Authors, is kept. `links` are the data sets that BIDS URIs
    may point into, by their names.
    """
    earlier = own_description(root)
    defaults = {
        "Name": name,
        "BIDSVersion": BIDS_VERSION,
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "restdx", "Version": __version__}],
    }
    uris = {key: folder.resolve().as_uri() for key, folder in (links or {}).items()}
    current = {"DatasetLinks": earlier.get("DatasetLinks", {}) | uris, "FormatVersion": FORMAT_VERSION}
    description = defaults | earlier | current
    remove_partials(root, root / "code", root / "logs", root / ".checksums", *root.glob("tpl-*/anat"))
    if description != earlier:
        write_json(root / DATASET_DESCRIPTION, description)
    _complete_bidsignore(root / ".bidsignore")
    readme = root / "README"
    if not readme.exists() or not readme.stat().st_size:
        write_text(readme, _README)


def _is_output(description: dict[str, Any]) -> bool:
    """An import or a simulation is restdx's too, but is an input. The name alone cannot tell, as users edit it."""
    links = description.get("DatasetLinks", {})
    return description.get("Name") == OUTPUT_NAME or "input" in links or "features1" in links


def check_output_folder(root: Path) -> None:
    """Refuse an OUTPUT_DIR in which restdx could replace an input, or any other file that it did not write."""
    description = own_description(root)
    if description and not _is_output(description):
        raise CannotWriteError(
            f"{root} holds the input data set {description.get('Name')!r}, so it cannot be OUTPUT_DIR. "
            "Choose another folder."
        )
    if description:
        return
    in_the_way = next((path for pattern in _RESERVED for path in root.glob(pattern)), None)
    # Another job may have begun the folder just now. It writes the description first.
    if in_the_way and not own_description(root) and not _has_features(root):
        raise CannotWriteError(
            f"{root} holds {in_the_way.name}, which restdx did not write and could replace. Choose another OUTPUT_DIR."
        )


def describe_output(root: Path, features: Sequence[Path] = (), source: Path | None = None) -> None:
    """Take `root` as OUTPUT_DIR, with links to the folders of `features` or to the input data set `source`."""
    check_output_folder(root)
    links = {f"features{number}": folder for number, folder in enumerate(features, 1)}
    if source:
        links["input"] = source
    describe_dataset(root, OUTPUT_NAME, links)
