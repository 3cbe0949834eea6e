"""Train an experiment's jobs: in memory, on this machine's cores and GPUs, or on Slurm."""

import math
from collections import Counter
from collections.abc import Hashable
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from bidsapp.compute import gpus
from bidsapp.compute.parallel import FileTask, make_files
from bidsapp.compute.slurm import device_on_nodes, make_files_on_slurm
from bidsapp.core.options import Cluster
from bidsapp.core.runtime import log
from bidsapp.learning.cache import job_key
from bidsapp.learning.components import Component
from bidsapp.learning.experiment import Experiment
from bidsapp.learning.job_results import JobResult
from bidsapp.learning.jobs import REAL_LABELS, Job
from bidsapp.learning.trained import Trained
from bidsapp.learning.training import run_and_save, run_jobs
from bidsapp.models.registry import Model

STACK_SIZE = 25


def choose_device(choice: str, models: list[Model], cluster: Cluster) -> Literal["cpu", "cuda"]:
    """Where networks train, for a `choice` of auto, cpu or cuda.

    The default networks take some dozens of updates. Most of their time goes into preparing features and fitting
    ridges, which is work for cores. So auto takes a GPU only for a network that trains long.
    """
    if cluster.executor == "slurm":
        return "cuda" if device_on_nodes(choice, cluster) == "cuda" else "cpu"
    if choice == "cpu" or (choice == "auto" and not any(model.trains_long for model in models)):
        return "cpu"
    return gpus.choose_device(choice)


def train(
    experiment: Experiment, workers: int = 1, work_dir: Path | None = None, cluster: Cluster | None = None
) -> Trained:
    """Train what `work_dir` does not hold yet. Without one, train everything in this process and keep no file."""
    jobs = experiment.jobs()
    if work_dir is None:
        done = {job: result for team in _teams(jobs) for job, result in run_jobs(team)}
        return Trained(experiment, {job: done[job] for job in jobs})

    cluster = cluster or Cluster()
    files = {job: work_dir / "jobs" / f"{job_key(job)}.msgpack" for job in jobs}
    results = {job: _finished(path) for job, path in files.items()}
    missing = [job for job in jobs if results[job] is None]
    tasks = [
        FileTask(
            paths=tuple(files[job] for job in team),
            arguments=(team,),
            cost=sum(_seconds(experiment, job) for job in team),
            needs_gpu=team[0].device == "cuda",
        )
        for team in _teams(missing)
    ]
    cores = cluster.slurm_tasks if cluster.executor == "slurm" else workers
    minutes = np.ceil(sum(task.cost for task in tasks) / cores / 60)
    log.info(
        "%d training jobs, of which %d are finished. The rest take roughly %.0f min on %d CPU cores.",
        len(jobs),
        len(jobs) - len(missing),
        minutes,
        cores,
    )
    if cluster.executor == "slurm":
        make_files_on_slurm(run_and_save, tasks, work_dir, experiment.protocol.device, cluster)
    else:
        make_files(run_and_save, tasks, workers, work_dir, experiment.protocol.device)
    return Trained(experiment, {job: results[job] or JobResult.load(files[job]) for job in jobs})


def _teams(jobs: list[Job]) -> list[list[Job]]:
    """Jobs that one worker does together, so that it prepares their features once.

    Shuffles, and members that are slow enough to have a job each, stay apart: they are there to be spread over workers.
    Networks that train long, and can be stacked, form teams across folds, repeats and shuffles instead.
    """
    teams: dict[Hashable, list[Job]] = {}
    n_stacked: Counter[Component] = Counter()
    for job in jobs:
        features = job.component.features.prepared
        key: Hashable = job
        if job.stacked and job.component.model.trains_long:
            n_stacked[job.component] += len(job.members) * len(job.samples.target.outcome_names)
            key = features, math.ceil(n_stacked[job.component] / STACK_SIZE)
        elif REAL_LABELS in job.labelings and len(job.members) == job.protocol.inner_folds:
            key = features, job.split, job.device
        teams.setdefault(key, []).append(job)
    return list(teams.values())


def _finished(path: Path) -> JobResult | None:
    """A job's result, if it has one. A damaged file is deleted, so that the job is trained again."""
    if not path.exists():
        return None
    try:
        return JobResult.load(path)
    except (msgspec.DecodeError, ValueError, EOFError):
        path.unlink(missing_ok=True)
        return None


def _seconds(experiment: Experiment, job: Job) -> float:
    return experiment.member_seconds(job.component, job.split) * len(job.members) * len(job.labelings)
