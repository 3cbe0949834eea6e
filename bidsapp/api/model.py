"""Apply an exported model from Python."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from bidsapp.api.arguments import settings_for
from bidsapp.api.features import Features
from bidsapp.core.runtime import log
from bidsapp.export import model as stored
from bidsapp.export.compatibility import WINDOW_RECIPE
from bidsapp.export.model_file import model_folder
from bidsapp.levels.predict import score_cohort
from bidsapp.reports.predict import cautions


@dataclass(frozen=True)
class ExportedModel(stored.ExportedModel):
    """A model that `group` exported to `folder`. Get one from `load_model`."""

    folder: Path = Path()

    @classmethod
    def load(cls, folder: Path | str, device: str = "cpu", models: Sequence[str] = ()) -> Self:
        """The same as `load_model`."""
        folder = model_folder(Path(folder))
        return cls(**vars(stored.ExportedModel.load(folder, device, models)), folder=folder)

    def predict(self, features: Features, people: Any = None, **options: Any) -> pd.DataFrame:
        """Score new scans as `restdx ... predict` does, with the same checks.

        Parameters
        ----------
        features
            On the model's atlases.
        people
            Their phenotypes, as for `validate`. They give the site, and any covariates and predictors.
        **options
            Any option of the command, such as `site="north"` or `new_site="adapt"`.

        Returns
        -------
        The command's table of predictions. The rows to use are those whose `model` is "ensemble".
        """
        # Arrays are cut into windows as the training signals were.
        windows = {name: getattr(self.description.recipe, name) for name in WINDOW_RECIPE}
        with settings_for("predict", features, people, windows | options) as settings:
            _, outcome = score_cohort(features.source, settings, self, self.folder, explained=False)
        for caution in cautions(outcome):
            log.warning("%s", caution)
        return outcome.tables["predictions"]


def load_model(folder: Path | str, device: str = "cpu", models: Sequence[str] = ()) -> ExportedModel:
    """The model in `group/NAME/model`, of any release. Loading runs no code from that folder.

    If it has a network of your own, name that again in `models`, as in `--models`.
    """
    return ExportedModel.load(folder, device, models)
