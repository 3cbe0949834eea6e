import os
import time
from pathlib import Path

import numpy as np
import pytest

from bidsapp.compute import gpus, parallel
from bidsapp.compute.parallel import FileTask, count_workers, make_files
from bidsapp.core.errors import UsageError
from bidsapp.core.options import Cluster, Training
from bidsapp.learning.running import _teams, choose_device
from bidsapp.models.registry import choose_models
from tests.cohorts import experiment, make_connectomes, make_samples, signals_with


def test_workers_keep_to_slurms_grant_and_to_memory(monkeypatch):
    monkeypatch.setattr(parallel.joblib, "cpu_count", lambda: 64)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "4")
    assert [count_workers(None), count_workers(2), count_workers(100), count_workers(None, 3000, 1000)] == [4, 2, 4, 3]


def test_only_missing_files_are_made_and_the_longest_first(tmp_path):
    (tmp_path / "b").touch()
    made = []
    tasks = [FileTask((tmp_path / name,), (), cost) for name, cost in (("a", 1), ("b", 5), ("c", 3))]
    make_files(lambda path: made.append(path.name), tasks, 1, tmp_path)
    assert made == ["c", "a"]


def test_each_gpu_gets_one_worker_and_other_tasks_go_on_beside_them(tmp_path, monkeypatch):
    def note_place(shared: np.ndarray, path: Path) -> None:
        path.write_text(f"{os.getpid()} {os.environ.get('CUDA_VISIBLE_DEVICES')} {type(shared).__name__}")
        deadline = time.monotonic() + 60
        while not all((path.parent / name).exists() for name in ("gpu0", "gpu1", "cpu0")):
            assert time.monotonic() < deadline, "The three workers did not run at the same time."
            time.sleep(0.01)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(parallel, "require_gpus", lambda: ["GPU-a", "GPU-b"])
    names = ["gpu0", "gpu1", "gpu2", "gpu3", "cpu0", "cpu1"]
    tasks = [FileTask((tmp_path / name,), (np.ones(10),), 1, needs_gpu=name.startswith("gpu")) for name in names]
    make_files(note_place, tasks, 3, tmp_path, "cuda")
    on_gpus = {tuple(path.read_text().split()) for path in tmp_path.glob("gpu?")}
    assert sorted(place[1:] for place in on_gpus) == [("GPU-a", "memmap"), ("GPU-b", "memmap")]
    assert {path.read_text().split()[1] for path in tmp_path.glob("cpu?")} == {"None"}
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(names)


def test_an_error_on_a_gpu_reaches_the_caller(tmp_path, monkeypatch):
    def fail(path: Path) -> None:
        raise UsageError("on the card")

    monkeypatch.setattr(parallel, "require_gpus", lambda: ["0"])
    with pytest.raises(UsageError, match="on the card"):
        make_files(fail, [FileTask((tmp_path / "a",), (), 1, needs_gpu=True)], 1, tmp_path, "cuda")


def test_a_gpu_that_is_seen_but_cannot_compute_is_not_chosen(monkeypatch):
    monkeypatch.setattr(gpus, "named_gpus", lambda: ["no-such-card"])
    assert gpus.choose_device("auto") == "cpu"
    with pytest.raises(UsageError, match="cannot compute on any GPU"):
        gpus.choose_device("cuda")


@pytest.mark.parametrize(
    ("choice", "options", "expected"),
    [
        ("auto", {}, "cpu"),
        ("cuda", {}, "cuda"),
        ("auto", {"form": "paper"}, "cuda"),
        ("auto", {"epochs": 30}, "cuda"),
        ("auto", {"models": ("svm",), "epochs": 30}, "cpu"),
        ("cpu", {"form": "paper"}, "cpu"),
    ],
)
def test_auto_takes_a_gpu_for_networks_that_train_long(monkeypatch, choice, options, expected):
    monkeypatch.setattr(gpus, "named_gpus", lambda: ["0"])
    monkeypatch.setattr(gpus, "working_gpus", lambda: ["0"])
    assert choose_device(choice, choose_models(Training(**options)), Cluster()) == expected


@pytest.mark.parametrize(("named", "expected"), [("3,5,-1", ["3", "5"]), (None, ["0", "1"])])
def test_gpus_keep_the_names_that_the_scheduler_gave_them(monkeypatch, named, expected):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if named:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", named)
    assert gpus.named_gpus() == expected


def test_without_mem_mb_workers_fit_the_memory_that_was_granted(monkeypatch):
    monkeypatch.setattr(parallel.joblib, "cpu_count", lambda: 64)
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "500")
    assert [count_workers(None, None, 100, shared) for shared in (0, 200, 900)] == [5, 3, 1]
    assert count_workers(None, 1000, 100) == 10


def test_a_model_for_the_cores_never_waits_for_the_gpus_worker_although_it_reads_the_same_features():
    labels = np.arange(40) % 2
    cohort = make_samples(labels), make_connectomes(signals_with({(0, 1): labels}, regions=6))
    teams = _teams(experiment(*cohort, models=("svm", "mlp"), device="cuda").jobs())
    assert {frozenset(job.device for job in team) for team in teams} == {frozenset({"cpu"}), frozenset({"cuda"})}
