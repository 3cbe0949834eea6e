"""Run training jobs: prepare the fold's features, fit the members, score and explain whom they never saw."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from bidsapp.core.arrays import Array, known_mean
from bidsapp.learning.confounds import design_of
from bidsapp.learning.evidence import PAPER_METHOD, evidence_of, mean_evidence
from bidsapp.learning.features import NewSite, Preparation
from bidsapp.learning.job_results import Evidence, JobResult, MemberResult
from bidsapp.learning.jobs import REAL_LABELS, Job
from bidsapp.learning.members import member_fit
from bidsapp.learning.splits import inner_folds
from bidsapp.models.base import Fit
from bidsapp.models.state import state_of


@dataclass(frozen=True)
class Fold:
    """The prepared features of the scans of a split that have any, at `train_rows` and `test_rows` of the cohort.

    `other_mode` is `testing` with the other choice of --new-site, where that makes a difference.
    """

    train_rows: Array
    test_rows: Array
    preparation: Preparation
    training: Array
    testing: Array | None
    other_mode: Array | None


Folds = dict[Hashable, Fold | None]


def _scorable_rows(job: Job) -> tuple[Array, Array]:
    """Those of the training part and of the test part."""
    _, scorable = job.component.features.read(job.samples, job.connectomes)
    return job.split.train[scorable[job.split.train]], job.split.test[scorable[job.split.test]]


def prepare_fold(job: Job) -> Fold | None:
    """Fit the preparation on the training part, and apply it to both parts. None if nobody has the features."""
    samples = job.samples
    protocol = job.protocol
    features = job.component.features
    X, _ = features.read(samples, job.connectomes)
    train, test = _scorable_rows(job)
    if not len(train):
        return None
    preparation = features.preparation(harmonize=protocol.harmonize == "combat")
    training = preparation.fit_transform(X[train], samples.subset(train))
    testing = None
    other_mode = None
    if len(test):
        testing = preparation.transform(X[test], samples.subset(test), protocol.new_site)
    has_new_site = not np.isin(samples.sites[test], samples.sites[train]).all()
    if has_new_site and "combat" in preparation.steps:
        other: NewSite = "adapt" if protocol.new_site == "none" else "none"
        other_mode = preparation.transform(X[test], samples.subset(test), other)
    return Fold(train, test, preparation, training, testing, other_mode)


def _joined(fold: Fold, job: Job) -> Fold:
    """The fold as the job's model reads it."""

    def join(prepared: Array | None, rows: Array) -> Any:
        return None if prepared is None else job.component.features.joined(prepared, rows, job.connectomes)

    return replace(
        fold,
        training=join(fold.training, fold.train_rows),
        testing=join(fold.testing, fold.test_rows),
        other_mode=join(fold.other_mode, fold.test_rows),
    )


@dataclass(frozen=True)
class Member:
    """One model of a job, and where its results go. `held` marks its inner fold among the fold's training scans."""

    job: Job
    fold: Fold
    fit: Fit
    held: Array
    record: MemberResult
    result: JobResult


def run_jobs(jobs: Sequence[Job]) -> Iterator[tuple[Job, JobResult]]:
    """Train and score jobs of one experiment, which never reads the labels of a test part. Each comes as it ends.

    Jobs that need the same features of the same scans share them. On a GPU, all their networks train as a stack.
    """
    folds: Folds = {}
    stacked = [job for job in jobs if job.stacked]
    for job in jobs:
        if job not in stacked:
            yield job, _run_alone(job, _shared_fold(job, folds))
    if stacked:
        yield from _run_stacked(stacked, folds).items()


def _shared_fold(job: Job, folds: Folds) -> Fold | None:
    """The job's fold, which is prepared unless `folds` has it already."""
    train, test = _scorable_rows(job)
    key = job.component.features.prepared, train.tobytes(), test.tobytes()
    if key not in folds:
        folds[key] = prepare_fold(job)
    return folds[key]


def _run_alone(job: Job, fold: Fold | None) -> JobResult:
    result = _start_result(job, fold)
    for member in _members(job, fold, result):
        member.fit.run()
        _record(member)
    return result


def _run_stacked(jobs: Sequence[Job], folds: Folds) -> dict[Job, JobResult]:
    from bidsapp.models.stacking import fit_together

    results = {}
    members: list[Member] = []
    for job in jobs:
        fold = _shared_fold(job, folds)
        results[job] = _start_result(job, fold)
        members += _members(job, fold, results[job])
    if members:
        fit_together([member.fit for member in members])
    for member in members:
        _record(member)
    return results


def _start_result(job: Job, fold: Fold | None) -> JobResult:
    """All of a job's result that needs no label."""
    if fold is None:
        return JobResult(train_rows=np.arange(0), test_rows=np.arange(0))
    result = JobResult(fold.train_rows, fold.test_rows)
    if job.split.is_final:
        result.preparation = {name: state_of(step) for name, step in fold.preparation.steps.items()}
    if job.component.is_linear and job.explained and fold.testing is not None:
        result.smoother = job.component.model.make().smoother(fold.training, fold.testing)
    return result


def run_and_save(jobs: Sequence[Job], *paths: Path) -> None:
    """What a worker does. A job whose file is there, from an interrupted or another command, is left out."""
    missing = {job: path for job, path in zip(jobs, paths, strict=True) if not path.exists()}
    for job, result in run_jobs(list(missing)):
        result.save(missing[job])


def _members(job: Job, fold: Fold | None, result: JobResult) -> Iterator[Member]:
    """Every member of every labeling and outcome that has something to learn."""
    if fold is None:
        return
    fold = _joined(fold, job)
    design = design_of(job.samples.subset(fold.train_rows))
    for labeling, training_labels in job.labelings.items():
        labels = np.zeros_like(job.samples.labels)
        labels[job.split.train] = training_labels
        samples = replace(job.samples, labels=labels)
        inner_fold = inner_folds(samples, job.split, job.protocol)[np.isin(job.split.train, fold.train_rows)]
        numbers = [number for number in job.members if number <= inner_fold.max()]
        for (outcome, values), number in product(enumerate(samples.outcomes[fold.train_rows].T), numbers):
            held = (inner_fold == number) & (inner_fold.max() > 0)
            fit = member_fit(job, number, fold.training, values, design, held)
            if fit is not None:
                record = MemberResult(labeling, outcome, number, scores=np.full(len(samples), np.nan))
                yield Member(job, fold, fit, held, record, result)


def _record(member: Member) -> None:
    """Add a fitted member to its job's result."""
    estimator = member.fit.estimator
    fold = member.fold
    if member.held.any():
        member.record.scores[fold.train_rows[member.held]] = estimator.raw_score(fold.training[member.held])
    _score_test_part(estimator, fold, member.record)
    if member.record.labeling == REAL_LABELS:
        _describe(member.job, estimator, fold, member.record, member.result)
    member.result.members.append(member.record)


def _score_test_part(estimator: Any, fold: Fold, record: MemberResult) -> None:
    if fold.other_mode is not None:
        record.other_mode_scores = record.scores.copy()
        record.other_mode_scores[fold.test_rows] = estimator.raw_score(fold.other_mode)
    if fold.testing is not None:
        record.scores[fold.test_rows] = estimator.raw_score(fold.testing)


def _describe(job: Job, estimator: Any, fold: Fold, record: MemberResult, result: JobResult) -> None:
    """Keep what the report and the exported model need of a member, beside its scores."""
    record.history = getattr(estimator, "history_", None)
    if job.split.is_final:
        record.estimator = state_of(estimator)
    if not job.explained or fold.testing is None or job.connectomes is None:
        return
    if job.component.model.reads_windows and record.member == 0:
        record.last_layer = estimator.last_layer(fold.testing)
    # The tested maps come from the first repeat. The paper's rule counts the models of every repeat.
    if job.split.repeat > 1 and not getattr(estimator, "plain_cam", False):
        return
    for method, explanation in estimator.explain(fold.testing).items():
        if method == PAPER_METHOD:
            record.paper_map = known_mean(explanation.regions.T)
        if job.split.repeat == 1:
            _add_evidence(result, evidence_of(explanation, record.outcome, method))


def _add_evidence(result: JobResult, new: Evidence) -> None:
    """A running mean, since the edges of every member would not fit in memory for a large cohort."""
    for index, earlier in enumerate(result.evidence):
        if (earlier.outcome, earlier.method) == (new.outcome, new.method):
            result.evidence[index] = mean_evidence([earlier, new])
            return
    result.evidence.append(new)
