"""Everything that a group report is written from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from bidsapp.analysis.demographics import class_columns
from bidsapp.analysis.maps import GroupMap
from bidsapp.analysis.validation import Validation
from bidsapp.cohort.assembly import Cohort
from bidsapp.connectome.atlases import AnyAtlas
from bidsapp.core.options import Settings
from bidsapp.derivatives.record import RunRecord
from bidsapp.learning.ensemble import ENSEMBLE, FUSED
from bidsapp.learning.experiment import Experiment
from bidsapp.reports.biology import Biology
from bidsapp.reports.performance import Performance, lead_name
from bidsapp.reports.wording import p_value

_TESTS = {
    "p_t": "Welch",
    "p_mann_whitney": "Mann-Whitney",
    "p_anova": "ANOVA",
    "p_kruskal_wallis": "Kruskal-Wallis",
    "p_chi_square": "chi-square",
}


def metric_of(metrics: pd.DataFrame, name: str, model: str = ENSEMBLE) -> Any:
    """The row (value, ci_low, ci_high) of a metric, for the model's fusion or only atlas; or None."""
    rows = metrics[(metrics["model"] == model) & (metrics["metric"] == name)]
    fused = rows[rows["atlas"] == FUSED]
    if len(fused):
        return fused.iloc[0]
    return rows.iloc[0] if len(rows) else None


@dataclass(frozen=True)
class Findings:
    """The results of a group analysis.

    Attributes
    ----------
    tables, curves
        Its TSV files by name, and the numbers behind its curves.
    atlases, regions
        Each atlas's image, where it has one, and the networks and coordinates of its regions.
    biology
        The connections that differ. None where the confounds leave no answer.
    cautions
        What could be said before training.
    """

    settings: Settings
    cohort: Cohort
    validation: Validation
    tables: dict[str, pd.DataFrame]
    curves: dict[str, pd.DataFrame]
    atlases: dict[str, AnyAtlas | None]
    regions: dict[str, pd.DataFrame]
    biology: Biology | None
    cautions: list[str]

    def metric(self, name: str, model: str = ENSEMBLE) -> Any:
        """See `metric_of`."""
        return metric_of(self.tables["metrics"], name, model)

    def comparison(self, model: str, other: str) -> Any:
        """The row of the comparisons table for two models, in this order; or None."""
        table = self.tables["comparisons"]
        rows = table[(table["model"] == model) & (table["other"] == other)]
        return rows.iloc[0] if len(rows) else None

    @property
    def has_answer(self) -> bool:
        """Whether the confounds leave something of the label."""
        return not pd.isna(self.metric(self.cohort.target.headline)["value"])

    @cached_property
    def performance(self) -> Performance:
        """The validation as the page shows it."""
        lead = lead_name(list(self.tables["weights"]["model"]))
        return Performance(self.tables, self.curves, self.cohort.samples, lead)

    @property
    def table_1(self) -> pd.DataFrame:
        """The demographics with one test for each variable, or under the papers' form with all of them."""
        table = self.tables["demographics"]
        shown = table[["variable", "level"]].assign(variable=table["variable"].mask(table["variable"].duplicated()))
        for name, column in class_columns(self.cohort.target).items():
            shown.insert(shown.shape[1], name, table[column], allow_duplicates=True)
        tests = {name: title for name, title in _TESTS.items() if name in table}
        if self.settings.protocol.form == "paper":
            for name, title in tests.items():
                shown[f"p ({title})"] = table[name].map(p_value)
        elif tests:
            parametric, _, categorical = tests
            p_values = table[parametric].fillna(table[categorical])
            shown[f"p ({tests[parametric]} or {tests[categorical]})"] = p_values.map(p_value)
        return shown.loc[:, (shown.notna() & (shown != "")).any().to_numpy()]

    @property
    def experiment(self) -> Experiment:
        """What was trained."""
        return self.validation.trained.experiment

    @property
    def maps(self) -> list[GroupMap]:
        """Of every model, atlas and method."""
        return self.validation.maps

    @property
    def records(self) -> list[RunRecord]:
        """Of every run that was analysed."""
        return [record for scan in self.cohort.scans for _, record in scan.runs]

    @property
    def harmonised(self) -> bool:
        """Whether ComBat changed anything."""
        effect = self.tables["siteeffect"]
        return bool(len(effect) and (effect["combat"] == "after").any())

    @property
    def design(self) -> str:
        """The validation in a few words."""
        protocol = self.settings.protocol
        tests = self.experiment.tests
        if protocol.splits:
            design = f"the {self.experiment.n_folds} folds of a given split"
        elif protocol.cv == "holdout":
            design = f"a hold-out set of {len(tests[0].test)} scans"
        elif protocol.cv == "loso":
            design = "leave-one-site-out validation"
        else:
            design = f"{protocol.folds}-fold cross-validation"
        repeats = max(split.repeat for split in tests)
        return f"{design}, repeated {repeats} times" if repeats > 1 else design
