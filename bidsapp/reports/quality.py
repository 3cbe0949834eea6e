"""The tables of the group report's section on motion and data quality."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist

from bidsapp.analysis import quality
from bidsapp.cohort.admission import mean_motion
from bidsapp.cohort.assembly import Cohort
from bidsapp.core.arrays import Array
from bidsapp.derivatives.scans import Scan
from bidsapp.learning.data import Connectomes


def _kept(scan: Scan) -> tuple[float, float, float]:
    """Volumes kept, their share in %, and their minutes, which are NaN without a TR."""
    records = [record for _, record in scan.runs]
    kept = sum(record.kept_volumes for record in records)
    seconds = sum(record.kept_volumes * (record.repetition_time or np.nan) for record in records)
    return kept, 100 * kept / sum(record.volumes for record in records), seconds / 60


def _measures(cohort: Cohort, fd: Array) -> dict[str, Array]:
    measures = {"Mean FD (mm)": fd}
    if not all(record.has_signals for scan in cohort.scans for _, record in scan.runs):
        return measures
    volumes, share, minutes = np.array([_kept(scan) for scan in cohort.scans]).T
    if np.isfinite(minutes).all():
        measures["Time kept (min)"] = minutes
    else:
        measures["Volumes kept"] = volumes
    if share.min() < 100:
        measures["Share kept (%)"] = share
    return measures


def quality_tables(
    cohort: Cohort, connectomes: dict[str, Connectomes], regions: dict[str, pd.DataFrame]
) -> tuple[dict[str, pd.DataFrame], dict[str, pd.DataFrame]]:
    """The section's tables, and the numbers behind its curve. QC-FC is of the features before ComBat.

    `regions` has the coordinates of each atlas's regions, as `describe_regions` gives them.
    """
    samples = cohort.samples
    fd = mean_motion(cohort.scans, cohort.phenotypes)
    classes = samples.target.members(samples.labels)
    class_of_scan = np.argmax(list(classes.values()), axis=0)
    site_of_scan = np.unique(samples.sites, return_inverse=True)[1]
    strata = len(classes) * site_of_scan + class_of_scan
    summaries = []
    profiles = []
    for atlas, features in connectomes.items():
        qc_fc = quality.QcFc.of(features.edges, fd, strata)
        distances = pdist(regions[atlas][["x", "y", "z"]])
        summary = qc_fc.summary(distances)
        if summary:
            summaries.append({"atlas": atlas} | summary)
        profiles.append(qc_fc.by_distance(distances).assign(atlas=atlas))
    motion = quality.by_site_and_class(_measures(cohort, fd), samples)
    return {"quality": motion, "qcfc": pd.DataFrame(summaries)}, {"qcfc-distance": pd.concat(profiles)}
