"""Each kind of question, from a stack of connectivity matrices, through the command and through the Python API.

The two sizes are like no cohort that anything was tuned on. Each case is a whole process, so start-up counts.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import RESTDX, RESTDX_DATA, timed_command
from bidsapp.connectome.connectivity import correlation

SIZES = ((70, 48), (1500, 132))  # people, regions
QUESTIONS = {
    "two classes": {"target": "group"},
    "a score": {"target": "hamd"},
    "three classes": {"target": "subtype"},
    "cpm, predictors and a learning curve": {"models": "cpm", "predictors": "hamd", "learning_curve": True},
}
NOTEBOOK = """
import numpy as np, pandas as pd, restdx
matrices = np.load("{folder}/matrices.npy")
regions = [str(number + 1) for number in range(matrices.shape[1])]
features = restdx.Features.from_matrices(dict(custom=matrices), regions=regions)
people = pd.read_csv("{folder}/people.csv").drop(columns="participant_id")
"""


def write_study(folder, count, regions):
    random = np.random.default_rng(0)
    is_patient = np.arange(count) % 2
    matrices = []
    for shared in is_patient:
        signals = random.standard_normal((200, regions)) + 0.5 * random.standard_normal((200, 1))
        signals[:, :6] += 0.3 * shared * random.standard_normal((200, 1))
        matrices.append(correlation(signals))
    np.save(folder / "matrices.npy", matrices)
    people = {
        "participant_id": np.arange(1, count + 1),
        "group": np.where(is_patient, "MDD", "control"),
        "hamd": random.poisson(8 + 3 * is_patient),
        "subtype": random.choice(["anxious", "atypical", "melancholic"], count),
        "site": random.choice(["north", "south", "east"], count),
        "age": random.integers(18, 66, count),
    }
    pd.DataFrame(people).to_csv(folder / "people.csv", index=False)


def as_flags(options):
    flags = []
    for name, value in options.items():
        flags.append("--" + name.replace("_", "-"))
        if value is not True:
            flags.append(value)
    return flags


def cases(folder):
    """Each analysis has a work folder of its own, so that it reuses no training."""
    bids = folder / "bids"
    restdx = [*RESTDX, bids, folder / "output"]
    notebook = NOTEBOOK.format(folder=folder)
    yield "import", [*RESTDX_DATA, "import", folder / "matrices.npy", bids, "--phenotypes", folder / "people.csv"]
    yield "participant", [*restdx, "participant"]
    for number, (question, options) in enumerate(QUESTIONS.items()):
        options = {"models": "linear"} | options
        places = ["--name", f"q{number}", "--work-dir", folder / f"work{number}"]
        yield f"group, {question}", [*restdx, "group", *as_flags(options), *places]
        yield f"API, {question}", [sys.executable, "-c", f"{notebook}restdx.validate(features, people, **{options})"]
    model = folder / "output/group/q0/model"
    yield "predict", [*restdx, "predict", "--model", model]
    yield "API, predict", [sys.executable, "-c", f"{notebook}restdx.load_model('{model}').predict(features, people)"]


def run():
    for count, regions in SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            write_study(Path(scratch), count, regions)
            for case, command in cases(Path(scratch)):
                yield timed_command(f"{case} {count}x{regions}", command)
