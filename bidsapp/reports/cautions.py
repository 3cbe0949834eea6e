"""What a reader must know before trusting an analysis."""

import numpy as np

from bidsapp.cohort.assembly import Cohort
from bidsapp.core.arrays import with_column_means
from bidsapp.core.errors import listing
from bidsapp.core.privacy import SMALLEST_CELL
from bidsapp.learning.combat import MIN_SITE_SCANS, separable_covariates
from bidsapp.learning.experiment import Experiment
from bidsapp.learning.members import SMOTE_NEIGHBOURS
from bidsapp.learning.splits import smaller_class
from bidsapp.reports.answer import controlled_for
from bidsapp.reports.findings import Findings
from bidsapp.reports.wording import counted

SUSPICIOUS_AUC = 0.9
SMALL_CLASS = 50
CONFOUNDED_SHARE = 0.05  # Of the AUC, or twice that of r.


def design_cautions(cohort: Cohort, experiment: Experiment) -> list[str]:
    """What can be said before training."""
    protocol = experiment.protocol
    notes = _site_cautions(cohort, experiment)
    if protocol.harmonize == "combat" and len(set(cohort.samples.sites)) > 1:
        notes += _combat_cautions(cohort)
    if protocol.adjust == "none" and controlled_for(cohort):
        notes.append(
            f"The models are trained without adjustment, so they may use {controlled_for(cohort)}. "
            f"Only {cohort.target.headline} allows for that."
        )
    least = min(smaller_class(cohort.samples.subset(split.train)) for split in experiment.tests)
    if least < protocol.inner_folds:
        notes.append(f"A training part is so small that it has only {least} inner folds.")
    least_in_member = least * (1 - 1 / max(protocol.inner_folds, 2))
    if protocol.balance == "smote" and least_in_member <= SMOTE_NEIGHBOURS:
        notes.append(f"The smaller class is so small that SMOTE may use fewer than its {SMOTE_NEIGHBOURS} neighbours.")
    return notes


def _site_cautions(cohort: Cohort, experiment: Experiment) -> list[str]:
    samples = cohort.samples
    if cohort.site_source is None:
        return ["Site is unknown. If the scans come from several scanners, name the column with --site-column."]
    if samples.target.continuous:
        return []
    one_class = [site for site in np.unique(samples.sites) if np.ptp(samples.labels[samples.sites == site]) == 0]
    # Naming a site of a few people would give away that they share a diagnosis.
    named = [site for site in one_class if len(set(samples.participants[samples.sites == site])) >= SMALLEST_CELL]
    if not named:
        return []
    never_tested = " They are never left out for testing." if experiment.protocol.cv == "loso" else ""
    return [f"Sites with one class do not count in the headline: {listing(named)}.{never_tested}"]


def _combat_cautions(cohort: Cohort) -> list[str]:
    samples = cohort.samples
    sites, counts = np.unique(samples.sites, return_counts=True)
    if (counts >= MIN_SITE_SCANS).sum() < 2:
        return [f"ComBat is skipped: it needs two sites with {MIN_SITE_SCANS} or more scans."]
    notes = []
    small = sites[counts <= MIN_SITE_SCANS]
    if len(small):
        notes.append(
            f"ComBat skips a site in folds that train on under {MIN_SITE_SCANS} of its scans. "
            f"That concerns {counted(len(small), 'site')}."
        )
    names = np.array([covariate.name for covariate in cohort.covariates for _ in covariate.column_names])
    filled = with_column_means(samples.covariates)
    dropped = names[~separable_covariates(samples.sites, filled)]
    if len(dropped):
        notes.append(f"ComBat cannot keep the effect of {listing(dict.fromkeys(dropped))}: it is determined by site.")
    return notes


def result_cautions(findings: Findings) -> list[str]:
    """What the figures themselves give reason to say."""
    target = findings.cohort.target
    headline = findings.metric(target.headline)["value"]
    pooled = findings.metric(target.pooled)["value"]
    notes = []
    count = smaller_class(findings.cohort.samples)
    if count < SMALL_CLASS and target.continuous:
        notes.append(f"With under {2 * SMALL_CLASS} people, every figure here is uncertain.")
    elif count < SMALL_CLASS:
        notes.append(f"The smaller class has only {count} people, so every figure here is uncertain.")
    if not target.continuous and headline >= SUSPICIOUS_AUC:
        notes.append(
            "This AUC is far above what independent studies of psychiatric conditions find. On real data, look for "
            "a confound, such as classes scanned in different periods or with different protocols."
        )
    if pooled - headline > CONFOUNDED_SHARE * (2 if target.continuous else 1) and controlled_for(findings.cohort):
        notes.append(
            f"The unadjusted {target.metric_name} ({pooled:.2f}) is inflated by confounds. Report the adjusted one."
        )
    if findings.settings.protocol.new_site == "adapt" and "newsite" in findings.tables:
        notes.append(
            "Adapting to a new site from its unlabelled scans assumes that its case mix is like the training sites'."
        )
    if "severity" in findings.tables and findings.tables["severity"].empty:
        notes.append(
            "No severity correlations: they need regions that pass the test, and varying scores of a dozen people."
        )
    return notes
