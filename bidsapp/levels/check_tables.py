"""The two tables of the check: a row per run, and who survives each limit on motion."""

from collections.abc import Sequence

import pandas as pd

from bidsapp.connectome.motion import motion_problem
from bidsapp.core.options import Settings
from bidsapp.derivatives.scans import scan_key
from bidsapp.levels.check_group import GroupForecast, Placement
from bidsapp.levels.check_runs import Forecast, thresholds


def _status(forecast: Forecast, placement: Placement, settings: Settings) -> tuple[str, str | None]:
    """A run's status and its reason, in the order in which the levels would come upon them."""
    if forecast.absent:
        return "absent", f"{len(forecast.absent)} files are not fetched"
    if forecast.failure:
        return "failing", forecast.failure
    too_much_motion = motion_problem(forecast.record.mean_fd, settings.study.max_mean_fd)
    exclusion = forecast.record.excluded or too_much_motion or forecast.record.region_problem() or placement.reason
    if exclusion:
        return "excluded", exclusion
    return "ready", forecast.remark


def _files_in_words(forecast: Forecast) -> str | None:
    if not forecast.files:
        return None
    first, *others = forecast.files
    return f"{first.name} and {len(others)} more" if others else first.name


def runs_table(forecasts: Sequence[Forecast], group: GroupForecast, settings: Settings) -> pd.DataFrame:
    """A row per run, in the order of `forecasts`."""
    rows = []
    for forecast in forecasts:
        participant, session = scan_key(forecast.run.source)
        placement = group.placements[participant, session]
        status, reason = _status(forecast, placement, settings)
        rows.append(
            {
                "run": forecast.run.source,
                "site": placement.site,
                "label": placement.label,
                "tr": forecast.record.repetition_time,
                "volumes": forecast.volumes,
                "kept_volumes": forecast.record.kept_volumes or None,
                "mean_fd": forecast.record.mean_fd,
                "status": status,
                "reason": reason,
                "participant_id": participant,
                "session_id": session or None,
                "file": _files_in_words(forecast),
            }
        )
    return pd.DataFrame(rows).astype({"volumes": "Int64", "kept_volumes": "Int64", "tr": float, "mean_fd": float})


def how_to_limit_motion(forecasts: Sequence[Forecast], group: GroupForecast) -> str | None:
    """The options that apply an FD threshold to this data set, or None if nobody's motion is known."""
    if any(forecast.survives for forecast in forecasts):
        return "--fd-thresh X at the participant level and --max-mean-fd X at the group level"
    is_stated = [forecast.record.mean_fd is not None for forecast in forecasts]
    is_stated += [pd.notna(placement.stated_fd) for placement in group.placements.values()]
    return "--max-mean-fd X at the group level, as only the mean is known" if any(is_stated) else None


def _passes(forecast: Forecast, placement: Placement, threshold: float) -> bool:
    if (forecast.failure and not forecast.absent) or forecast.record.region_problem():
        return False
    if forecast.survives:
        return forecast.survives[threshold]
    mean_fd = placement.stated_fd if forecast.record.mean_fd is None else forecast.record.mean_fd
    return not forecast.record.excluded and motion_problem(mean_fd, threshold) is None


def survival_table(forecasts: Sequence[Forecast], group: GroupForecast, settings: Settings) -> pd.DataFrame:
    """By site and class, how many people there are, and how many have a run that passes each FD threshold."""
    is_score = group.cohort is not None and group.cohort.target.continuous
    rows = []
    for forecast in forecasts:
        participant, session = scan_key(forecast.run.source)
        placement = group.placements[participant, session]
        if not placement.is_selected:
            continue
        label = "any" if is_score else placement.label or "n/a"
        row: dict[str, object] = {"site": placement.site, "label": label, "participant_id": participant, "people": True}
        for threshold in thresholds(settings):
            row[f"{threshold:g}" if threshold else "off"] = _passes(forecast, placement, threshold)
        rows.append(row)
    if not rows:
        return pd.DataFrame()

    people = pd.DataFrame(rows).groupby(["site", "label", "participant_id"]).any()
    counts = people.groupby(["site", "label"]).sum().reset_index()
    if counts["site"].nunique() == 1:
        return counts
    totals = counts.drop(columns="site").groupby("label", as_index=False).sum()
    return pd.concat([counts, totals.assign(site="all sites")], ignore_index=True)


def printable(text: str) -> str:
    """Without the characters that a terminal would act on."""
    return "".join(filter(str.isprintable, text))


def aligned(table: pd.DataFrame) -> str:
    """A table as `printable` text in aligned columns."""
    body = table.round(3).astype(object).fillna("n/a").astype(str).to_numpy().tolist()
    rows = [[printable(cell) for cell in row] for row in [list(table.columns), *body]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
