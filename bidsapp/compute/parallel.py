"""Run independent tasks on the cores and GPUs that the job was given, with progress and an ETA."""

import math
import operator
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import joblib
from joblib.externals.loky import process_executor
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from bidsapp.compute.gpus import gpu_worker, require_gpus
from bidsapp.core.environment import tune_memory
from bidsapp.core.errors import RestdxError
from bidsapp.core.runtime import log

Result = TypeVar("Result")

LOG_INTERVAL_S = 30


class WorkerKilledError(RestdxError):
    """Unlike other errors, this one need not come back on another try."""


@dataclass(frozen=True)
class FileTask:
    """A call `function(*arguments, *paths)` that writes each of the `paths`, whole or not at all.

    `cost` is its relative duration. Where there are GPUs, a task that `needs_gpu` runs on one, and the others run on
    the remaining cores.
    """

    paths: tuple[Path, ...]
    arguments: tuple[Any, ...]
    cost: float
    needs_gpu: bool = False

    def is_finished(self) -> bool:
        """Whether all its files are there."""
        return all(path.exists() for path in self.paths)


def granted_memory_mb() -> float:
    """The least of the machine's memory, a container's limit and Slurm's grant."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e6]
    with suppress(OSError, ValueError):  # It says "max" where there is no limit.
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()) / 1e6)
    slurm_mb = os.environ.get("SLURM_MEM_PER_NODE", "")
    if slurm_mb.isdigit() and int(slurm_mb) > 0:  # 0 stands for the whole node.
        limits.append(int(slurm_mb))
    return min(limits)


def count_workers(nprocs: int | None, mem_mb: int | None = None, task_mb: float = 1, shared_mb: float = 0) -> int:
    """Workers that fit the cores (CPU affinity, cgroup quota and Slurm's grant, not the node's) and the memory.

    Each needs `task_mb`, and `shared_mb` are needed once. There is always at least one.
    """
    memory_mb = mem_mb or granted_memory_mb()
    limits = [joblib.cpu_count(), int((memory_mb - shared_mb) // task_mb)]
    if nprocs:
        limits.append(nprocs)
    slurm_cores = os.environ.get("SLURM_CPUS_PER_TASK", "")  # Not every cluster enforces it.
    if slurm_cores.isdigit():
        limits.append(int(slurm_cores))
    return max(1, min(limits))


def share_out(costs: Sequence[float], count: int) -> list[list[int]]:
    """Indices in at most `count` shares of about equal cost: each, longest first, joins the lightest share.

    >>> share_out([1, 5, 2, 2], 2)
    [[1], [2, 3, 0]]
    """
    shares: list[list[int]] = [[] for _ in range(min(count, len(costs)))]
    loads = [0.0] * len(shares)
    for index in sorted(range(len(costs)), key=lambda index: -costs[index]):
        lightest = min(range(len(shares)), key=lambda share: (loads[share], len(shares[share])))
        shares[lightest].append(index)
        loads[lightest] += costs[index]
    return shares


def _time_left(seconds_so_far: float, cost_done: float, total_cost: float) -> str:
    if not cost_done:
        return "unknown"
    cost_left = max(total_cost - cost_done, 0)
    return str(timedelta(seconds=round(seconds_so_far * cost_left / cost_done)))


def with_progress(title: str, finished: Iterable[tuple[float, Result]], costs: Sequence[float]) -> Iterator[Result]:
    """Pass on the results in `finished`, each of which comes with its cost, and show how much of `costs` is done."""
    console = Console(stderr=True)
    columns = [TextColumn(title), BarColumn(), TextColumn("{task.description}")]
    start = time.monotonic()
    last_logged = start
    total_cost = sum(costs)
    cost_done = 0.0
    with Progress(*columns, console=console, disable=not console.is_terminal, transient=True) as progress:
        bar = progress.add_task(f"0/{len(costs)}", total=total_cost)
        for count, (cost, result) in enumerate(finished, 1):
            cost_done += cost
            now = time.monotonic()
            status = f"{count}/{len(costs)}, ETA {_time_left(now - start, cost_done, total_cost)}"
            progress.update(bar, completed=cost_done, description=status)
            if not console.is_terminal and now - last_logged > LOG_INTERVAL_S:
                log.info("%s: %s", title, status)
                last_logged = now
            yield result
    log.info("%s: %d done in %s", title, len(costs), timedelta(seconds=round(time.monotonic() - start)))


def _run_one(cost: float, function: Callable[..., Result], arguments: tuple[Any, ...]) -> tuple[float, Result]:
    tune_memory()
    # loky takes a worker that has grown by 300 MB for a leak, and replaces it. Loading PyTorch again takes seconds.
    process_executor._MAX_MEMORY_LEAK_SIZE = math.inf
    return cost, function(*arguments)


def _on_cores(
    function: Callable[..., Result],
    tasks: Sequence[tuple[Any, ...]],
    costs: Sequence[float],
    workers: int,
    scratch: Path | None,
) -> Iterator[tuple[float, Result]]:
    """Each task's cost and result, as they finish. A single worker is this process."""
    workers = max(1, min(workers, len(tasks)))
    # Large arrays reach the workers as files. /dev/shm, which joblib prefers for them, is small in a container.
    folder = scratch or (tempfile.gettempdir() if workers > 1 else None)
    pool = joblib.Parallel(workers, return_as="generator_unordered", temp_folder=folder)
    yield from pool(joblib.delayed(_run_one)(cost, function, task) for cost, task in zip(costs, tasks, strict=True))


def _watched(title: str, finished: Iterable[tuple[float, Result]], costs: Sequence[float]) -> Iterator[Result]:
    """`with_progress`, for results that come from workers."""
    try:
        yield from with_progress(title, finished, costs)
    except BrokenExecutor:
        raise WorkerKilledError(
            "A worker was killed, most likely for lack of memory. "
            "Run the command again with a lower --nprocs; finished work is kept."
        ) from None


def run_tasks(
    title: str,
    function: Callable[..., Result],
    tasks: Sequence[tuple[Any, ...]],
    workers: int,
    costs: Sequence[float] | None = None,
    scratch: Path | None = None,
) -> Iterator[Result]:
    """Yield `function(*task)` for each task, in the order in which they finish.

    `costs` are the tasks' relative durations, for the ETA. Large arrays reach the workers as files in `scratch`,
    or else in the temporary folder.
    """
    if tasks:
        costs = costs or [1.0] * len(tasks)
        yield from _watched(title, _on_cores(function, tasks, costs, workers, scratch), costs)


def memory_mapped(value: Result, path: Path) -> Result:
    """`value` with its arrays moved to a file. Workers then map that file, and need no copy of their own."""
    joblib.dump(value, path)
    return joblib.load(path, mmap_mode="r")


def on_threads(workers: int, *calls: Callable[[], Any]) -> list[Any]:
    """The result of each call. They run on threads, which suits a few long NumPy computations on the same data.

    >>> on_threads(2, lambda: "first", lambda: "second")
    ['first', 'second']
    """
    with ThreadPoolExecutor(workers) as threads:
        return list(threads.map(operator.call, calls))


def _make_file(function: Callable[..., None], task: FileTask) -> None:
    if not task.is_finished():  # Another command may have got there first.
        function(*task.arguments, *task.paths)


def _make_stored_file(function: Callable[..., None], stored_tasks: Path, index: int) -> None:
    _make_file(function, joblib.load(stored_tasks, mmap_mode="r")[index])


def _files_on_cores(
    function: Callable[..., None], tasks: Sequence[FileTask], workers: int, scratch: Path
) -> Iterator[tuple[float, None]]:
    calls = [(function, task) for task in tasks]
    return _on_cores(_make_file, calls, [task.cost for task in tasks], workers, scratch)


def _files_on_gpus_and_cores(
    function: Callable[..., None], tasks: Sequence[FileTask], gpus: list[str], workers: int, scratch: Path
) -> Iterator[tuple[float, None]]:
    """Each GPU gets a worker and a share of the tasks that need one. The other workers do the other tasks."""
    cores = workers - len(gpus)
    for_gpus = [task for task in tasks if task.needs_gpu or not cores]
    for_cores = [task for task in tasks if cores and not task.needs_gpu]
    with tempfile.TemporaryDirectory(dir=scratch) as folder, ExitStack() as gpu_workers:
        # joblib shares arrays as memory maps with one pool only, so the GPUs' workers map them from this file.
        stored_tasks = Path(folder, "tasks")
        joblib.dump(for_gpus, stored_tasks)
        pending: set[Future[tuple[float, None]]] = set()
        for gpu, share in zip(gpus, share_out([task.cost for task in for_gpus], len(gpus)), strict=False):
            worker = gpu_worker(gpu)
            gpu_workers.callback(worker.shutdown, kill_workers=True)
            for index in share:
                arguments = (function, stored_tasks, index)
                pending.add(worker.submit(_run_one, for_gpus[index].cost, _make_stored_file, arguments))
        for result in _files_on_cores(function, for_cores, cores, scratch):
            yield result
            done = {future for future in pending if future.done()}
            pending -= done
            yield from (future.result() for future in done)
        yield from (future.result() for future in as_completed(pending))


def make_files(
    function: Callable[..., None], tasks: Sequence[FileTask], workers: int, scratch: Path, device: str = "cpu"
) -> None:
    """Run the tasks whose files are missing, longest first. On "cuda", one of the `workers` drives each GPU."""
    missing = sorted((task for task in tasks if not task.is_finished()), key=lambda task: -task.cost)
    scratch.mkdir(parents=True, exist_ok=True)
    if not missing:
        return
    if device == "cuda" and any(task.needs_gpu for task in missing):
        gpus = require_gpus()
        if workers < len(gpus):
            log.warning("Only %d of %d GPUs are used, as each needs a core of its own.", workers, len(gpus))
        finished = _files_on_gpus_and_cores(function, missing, gpus[:workers], workers, scratch)
    else:
        finished = _files_on_cores(function, missing, workers, scratch)
    list(_watched("Training", finished, [task.cost for task in missing]))
