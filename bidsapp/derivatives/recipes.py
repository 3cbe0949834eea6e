"""An output folder holds features of one recipe. Record it, and say how another differs."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from bidsapp.core.errors import UsageError
from bidsapp.core.integrity import is_whole
from bidsapp.core.names import finished_runs, recipe_file
from bidsapp.core.options import Recipe
from bidsapp.core.parsing import flag_of, typed_values
from bidsapp.core.storage import read_json, write_json
from bidsapp.derivatives.record import readable_record


def recipe_from(content: dict[str, Any]) -> Recipe:
    """The recipe with the options in `content`, which are checked as if the user had typed them."""
    return Recipe(**typed_values(Recipe, content))


def recipe_changes(old: Recipe, new: Recipe) -> str:
    """The options in which two recipes differ, for a message; empty if there are none.

    >>> recipe_changes(Recipe(), Recipe(smoothing=6.0))
    '--smoothing 4.0, not 6.0'
    """
    new_values = asdict(new)
    changes = [
        f"{flag_of(name)} {value}, not {new_values[name]}"
        for name, value in asdict(old).items()
        if value != new_values[name]
    ]
    return "; ".join(changes)


def recipe_conflict(root: Path, recipe: Recipe) -> str:
    """How the recipe of the folder's features differs from `recipe`; empty if it does not, or if there are none."""
    if is_whole(recipe_file(root)):
        changes = recipe_changes(recipe_from(read_json(recipe_file(root))), recipe)
        return changes if changes and finished_runs(root) else ""
    # The file is lost, but each run knows its recipe too.
    record = next(filter(None, map(readable_record, finished_runs(root))), None)
    return recipe_changes(replace(recipe, **record.applied), recipe) if record else ""


def claim_recipe(root: Path, recipe: Recipe, overwrite: bool) -> None:
    """Record the folder's one recipe. Features made with another are replaced only on request."""
    changes = recipe_conflict(root, recipe)
    if changes and not overwrite:
        raise UsageError(
            f"{root} holds features made with {changes}. Choose another OUTPUT_DIR, or add --overwrite to replace them."
        )
    write_json(recipe_file(root), asdict(recipe))
