"""The default study of 500 and of 5,000 simulated people, with signals on three atlases, in one split."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import RESTDX, measure
from bidsapp.connectome.atlases import aal, harvard_oxford
from bidsapp.core.data_options import Simulation
from bidsapp.core.storage import write_table
from bidsapp.importers.download import Signals
from bidsapp.importers.importing import start_dataset, write_signals
from bidsapp.simulation.studies import TR, draw_cohort, neural_signals

OPTIONS = ("--repeats", 1, "--device", "cpu", "--nprocs", 2, "--mem-mb", 12_000)


def write_cohort(root, count):
    """The other atlases are noisy copies of the first."""
    design, random = Simulation(participants=count, sites=20, volumes=200, effect_size=0.4), np.random.default_rng(0)
    people, table = draw_cohort(design)
    start_dataset(root, "simulated")
    others = {"HarvardOxford": harvard_oxford().regions, "Fine": [f"r{number}" for number in range(200)]}
    for person in people:
        first = neural_signals(design, person)
        atlases = {"AAL": (aal().regions, first.round(4))}
        for name, regions in others.items():
            copies = first[:, np.arange(len(regions)) % first.shape[1]]
            atlases[name] = regions, (copies + 0.5 * random.standard_normal(copies.shape)).round(4)
        write_signals(root, person.label, Signals(atlases), {"RepetitionTime": TR})
    write_table(root / "participants.tsv", table)


def run():
    for count in (5000, 500):
        with tempfile.TemporaryDirectory() as scratch:
            bids = Path(scratch, "bids")
            write_cohort(bids, count)
            for level in ("participant", "group"):
                _, cpu_seconds, peak_mb = measure([*RESTDX, bids, Path(scratch, "output"), level, *OPTIONS])
                case = f"{level} people={count} atlases=3"
                yield {"case": case, "ours_s": cpu_seconds, "baseline_s": None, "peak_mb": peak_mb, "unit": "CPU s"}
