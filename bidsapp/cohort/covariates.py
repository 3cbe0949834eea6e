"""The columns that an analysis controls for or predicts from, coded as numbers."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bidsapp.cohort.admission import MOTION_COLUMNS, Admission, mean_motion
from bidsapp.cohort.labels import TargetDefinition
from bidsapp.cohort.phenotypes import Phenotypes
from bidsapp.core.arrays import Array
from bidsapp.core.errors import BadDataError, UsageError
from bidsapp.core.options import Study
from bidsapp.core.privacy import SMALLEST_CELL
from bidsapp.tables.ages import AGE_COLUMNS
from bidsapp.tables.columns import column_key, find_column, numbers, parse_numbers
from bidsapp.tables.identifiers import loose
from bidsapp.tables.joining import SESSION_COLUMN
from bidsapp.tables.values import SEX_COLUMNS, is_sex_column, same_grouping, value_keys

MAX_CATEGORIES = 30
MEAN_FD = "mean FD"
USUAL_COLUMNS = {"age": AGE_COLUMNS, "sex": SEX_COLUMNS}

# Two numeric columns that correlate this closely are one measure, such as age in years and in months.
_SAME_MEASURE_R = 0.99

Coding = list[str] | None  # The levels of a categorical column, or None for a numeric one.


@dataclass(frozen=True)
class Variable:
    """One measure as numbers.

    Attributes
    ----------
    name
        In plain words, such as "age" or "baseline hamd".
    column
        The column that it was read from. None for mean FD, which the runs give where they can.
    levels
        The values of a categorical column, or None for a numeric one.
    values
        scans x columns: the number, or an indicator for each level but the first. NaN where unknown.
    """

    name: str
    column: str | None
    levels: Coding
    values: Array

    @property
    def column_names(self) -> list[str]:
        """A name for each column of `values`, such as "age" or "sex: male"."""
        if self.levels is None:
            return [self.name]
        return [f"{self.name}: {level}" for level in self.levels[1:]]

    @property
    def varies(self) -> bool:
        """Whether any two scans are known to differ in it."""
        known = self.values[~np.isnan(self.values).any(axis=1)]
        return bool((known != known[:1]).any())


def side_by_side(variables: Sequence[Variable], n_scans: int) -> Array:
    """scans x columns: the values of all the `variables`, of which there may be none."""
    return np.column_stack([np.empty((n_scans, 0)), *(variable.values for variable in variables)])


def codings_of(variables: Sequence[Variable]) -> dict[str, Coding]:
    """What `encode_like` needs to code another table in the same way."""
    return {variable.column or MEAN_FD: variable.levels for variable in variables}


def coding_of(cells: pd.Series, source: object) -> Coding:
    """The levels of a categorical column, or None for a numeric one. Sex is categorical even if it is numbered."""
    mostly_numbers = parse_numbers(cells).count() >= cells.count() / 2
    if mostly_numbers and not is_sex_column(cells):
        return None
    levels = sorted(value_keys(cells).dropna().unique())
    if len(levels) > MAX_CATEGORIES:
        raise BadDataError(
            f"{source}: column {cells.name!r} has {len(levels)} categories; a covariate may have {MAX_CATEGORIES}."
        )
    return levels


def encode(cells: pd.Series, levels: Coding, source: object) -> Array:
    """scans x columns: the numbers, or an indicator for each level but the first. NaN for any other value."""
    if levels is None:
        return numbers(cells, source)[:, None]
    indicators = value_keys(cells).to_numpy()[:, None] == np.array(levels, object)
    is_known = indicators.any(axis=1, keepdims=True)
    return np.where(is_known, indicators[:, 1:], np.nan)


def _plain_name(column: str) -> str:
    """The word age or sex for any of their usual columns, and otherwise the column's own name."""
    for name, columns in USUAL_COLUMNS.items():
        if column_key(column) in map(column_key, columns):
            return name
    return column


def _find(phenotypes: Phenotypes, name: str) -> str | None:
    """The column of that name, or else another usual one for the same thing, such as gender for sex."""
    return find_column(phenotypes.table, name, *USUAL_COLUMNS.get(_plain_name(name), ()))


def encode_like(admission: Admission, codings: Mapping[str, Coding]) -> list[Variable]:
    """The variables of a model, for the scans that are still in. NaN where one is absent or has a new value."""
    phenotypes = admission.joined
    variables = []
    for name, levels in codings.items():
        if name == MEAN_FD:
            variables.append(_motion(admission))
            continue
        column = _find(phenotypes, name)
        cells = phenotypes.column(column) if column else pd.Series(None, phenotypes.table.index, object)
        phenotypes.refuse_codes(cells)
        variables.append(Variable(_plain_name(name), name, levels, encode(cells, levels, phenotypes.source)))
    return variables


def _variable(cells: pd.Series, admission: Admission, name: str | None = None) -> Variable:
    """A column as numbers. An effect that is fitted to a few people would show their brains, so none is."""
    phenotypes = admission.joined
    column = str(cells.name)
    name = name or _plain_name(column)
    phenotypes.refuse_codes(cells)
    levels = coding_of(cells, phenotypes.source)
    people = pd.Series([scan.participant for scan in admission.scans])
    keys = value_keys(cells)
    sizes = people.groupby(keys).nunique()

    if levels is not None:
        common = [level for level in levels if sizes[level] >= SMALLEST_CELL]
        if common != levels:
            admission.notes.append(
                f"{len(levels) - len(common)} of the values of {name} have fewer than {SMALLEST_CELL} people, "
                "and count as unknown."
            )
        return Variable(name, column, common, encode(cells, common, phenotypes.source))

    values = encode(cells, None, phenotypes.source)
    if len(sizes) > 1 and people[keys.notna() & (keys != sizes.idxmax())].nunique() < SMALLEST_CELL:
        admission.notes.append(f"Fewer than {SMALLEST_CELL} people differ in {name}, so it counts as unknown.")
        values = np.full_like(values, np.nan)
    return Variable(name, column, None, values)


def _same_measure(first: Array, second: Array) -> bool:
    both = ~np.isnan(first) & ~np.isnan(second)
    # Two columns of a few steps may agree because one confounds the other.
    if min(len(np.unique(first[both])), len(np.unique(second[both]))) < 5:
        return False
    return bool(abs(np.corrcoef(first[both], second[both])[0, 1]) >= _SAME_MEASURE_R)


class _TargetValues:
    """Recognises the target, also under another name: ABIDE has both age and AGE_AT_SCAN."""

    def __init__(self, definition: TargetDefinition, admission: Admission) -> None:
        self.definition = definition
        self.cells = definition.cells(admission)
        self.columns = {definition.column}
        self.numbers = parse_numbers(self.cells).to_numpy()
        response = definition.response
        if response:
            self.columns.add(response.baseline_column)
            if response.later_session:
                later_column = find_column(admission.joined.table, f"{definition.column}_{response.later_session}")
                self.columns.add(later_column or definition.column)

    def is_source(self, cells: pd.Series) -> bool:
        """Whether the target is this column, is computed from it, or is the same measure."""
        if cells.name in self.columns:
            return True
        if is_sex_column(cells) and re.search("sex|gender", self.definition.column, re.IGNORECASE):
            return same_grouping(cells, self.cells)
        return self.is_measured_by(parse_numbers(cells).to_numpy())

    def is_measured_by(self, values: Array) -> bool:
        """Whether these numbers are the target's, perhaps in another unit."""
        return _same_measure(values, self.numbers)


def _usable(variables: Sequence[Variable], role: str, notes: list[str]) -> list[Variable]:
    """Those that are known and vary, each once. A note names the others."""
    usable: dict[str | None, Variable] = {}
    for variable in variables:
        if variable.varies:
            usable.setdefault(variable.column, variable)
        else:
            notes.append(f"{variable.name} is not {role}: it is unknown, or the same for everyone.")
    return list(usable.values())


def _refuse_later_session(column: str, definition: TargetDefinition) -> None:
    """What was measured after the baseline was not known when the response had to be predicted."""
    session = SESSION_COLUMN.fullmatch(column)
    response = definition.response
    if not session or not response:
        return
    own_session = SESSION_COLUMN.fullmatch(definition.column)
    later = response.later_session or (own_session[2] if own_session else None)
    if later and loose(session[2]) == loose(later):
        raise UsageError(
            f"Column {column!r} cannot be a predictor: it was measured with the later score, which the target is "
            "computed from. Remove it from --predictors."
        )


def choose_predictors(admission: Admission, definition: TargetDefinition, study: Study) -> list[Variable]:
    """The columns of --predictors. None may give the answer away."""
    if not study.predictors:
        return []
    phenotypes = admission.joined
    target = _TargetValues(definition, admission)
    predictors = []
    for name in study.predictors:
        cells = phenotypes.column(_find(phenotypes, name) or name)
        if definition.response and cells.name == definition.response.baseline_column:
            raise UsageError(f"The baseline score {cells.name!r} is controlled for. Remove it from --predictors.")
        _refuse_later_session(str(cells.name), definition)
        is_recoded_class = not definition.target.continuous and same_grouping(cells, target.cells)
        if target.is_source(cells) or (is_recoded_class and cells.notna().all()):
            raise UsageError(
                f"Column {cells.name!r} cannot be a predictor: it holds the target, {definition.name}, "
                "or what that is computed from. Remove it from --predictors."
            )
        predictors.append(_variable(cells, admission))
    return _usable(predictors, "used as a predictor", admission.notes)


def _motion(admission: Admission) -> Variable:
    values = mean_motion(admission.scans, admission.joined)
    return Variable(MEAN_FD, column=None, levels=None, values=values[:, None])


def _default_covariates(admission: Admission, target: _TargetValues, predictors: Sequence[Variable]) -> list[Variable]:
    """Age, sex and mean FD, where they are known and vary, and are neither the target nor a predictor."""
    phenotypes = admission.joined
    taken = {predictor.name for predictor in predictors}
    covariates = []
    for name, usual in USUAL_COLUMNS.items():
        present = [column for column in (find_column(phenotypes.table, one) for one in usual) if column]
        filled = [column for column in present if phenotypes.table[column].notna().any()]
        if not filled or name in taken:
            continue
        # The user did not ask for this column, so two values for someone are no reason to stop.
        cells = phenotypes.table[filled[0]]
        if target.is_source(cells) or _plain_name(target.definition.column) == name:
            continue
        disagreement = phenotypes.disagreement(filled[0])
        if disagreement:
            admission.notes.append(f"{disagreement} The first is used.")
        covariates.append(_variable(cells, admission))

    motion = _motion(admission)
    others = [target.definition.column, *taken]
    is_named_elsewhere = any(_names_motion(name) for name in others)
    if not is_named_elsewhere and not target.is_measured_by(motion.values[:, 0]):
        covariates.append(motion)
    return [covariate for covariate in covariates if covariate.varies]


def _names_motion(name: str) -> bool:
    return column_key(name) in map(column_key, MOTION_COLUMNS)


def _named_covariates(admission: Admission, target: _TargetValues, names: Sequence[str]) -> list[Variable]:
    phenotypes = admission.joined
    response = target.definition.response
    covariates = []
    for name in names:
        column = _find(phenotypes, name)
        if response and column == response.baseline_column:
            continue  # It is always controlled for.
        is_motion = column_key(name) == "meanfd" or (column is None and name.lower() in ("fd", "motion"))
        if is_motion and column not in target.columns:
            covariates.append(_motion(admission))
            continue
        cells = phenotypes.column(column or name)
        if target.is_source(cells):
            raise UsageError(
                f"The target {cells.name!r} cannot be a covariate: that would hand test labels to the model."
            )
        covariates.append(_variable(cells, admission))
    return covariates


def choose_covariates(
    admission: Admission, definition: TargetDefinition, predictors: Sequence[Variable], study: Study
) -> list[Variable]:
    """What the analysis controls for beside site: --covariates or its default, and any baseline score."""
    target = _TargetValues(definition, admission)
    if study.covariates:
        names = [name for name in study.covariates if name.lower() != "none"]
        covariates = _named_covariates(admission, target, names)
    else:
        covariates = _default_covariates(admission, target, predictors)
    if definition.response:
        cells = admission.joined.column(definition.response.baseline_column)
        name = f"baseline {cells.name}" if definition.response.later_session else str(cells.name)
        covariates.append(_variable(cells, admission, name))

    controlled_for = {column_key(name) for name in codings_of(covariates)}
    in_both = [name for name in codings_of(predictors) if column_key(name) in controlled_for]
    if in_both:
        raise UsageError(
            f"Column {min(in_both)!r} is in both --covariates and --predictors. What is controlled for cannot "
            "also earn a model anything: remove it from one."
        )
    return _usable(covariates, "controlled for", admission.notes)
