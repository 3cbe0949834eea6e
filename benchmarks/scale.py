"""One participant job in a data set of 5,000 people, against the same job in a data set of one."""

import os
import shutil
import tempfile
from pathlib import Path

from benchmarks.common import RESTDX, RESTDX_DATA, measure, side_by_side

PEOPLE = 5000


def run():
    with tempfile.TemporaryDirectory() as scratch:
        one, many = Path(scratch, "one"), Path(scratch, "many")
        measure([*RESTDX_DATA, "simulate", one, "--participants", 1, "--sites", 1, "--voxel-size", 3])
        shutil.copytree(one, many)
        files, labels = list(one.glob("sub-001/func/*")), [f"sub-{number:03d}" for number in range(1, PEOPLE + 1)]
        (many / "participants.tsv").write_text("\n".join(["participant_id", *labels]))
        for label in labels[1:]:
            (many / label / "func").mkdir(parents=True)
            (many / "output" / label / "func").mkdir(parents=True)  # The others have been processed.
            for path in files:
                os.link(path, many / label / "func" / path.name.replace("sub-001", label))
        outputs = {one: Path(scratch, "alone"), many: (many / "output").rename(Path(scratch, "among"))}

        def job(bids):
            shutil.rmtree(outputs[bids] / "sub-001", ignore_errors=True)
            return measure([*RESTDX, bids, outputs[bids], "participant", "--participant-label", "001", "--nprocs", 1])

        timing = side_by_side(lambda: job(many), lambda: job(one), rounds=5)
        yield {"case": f"one participant of {PEOPLE}, against one of 1"} | timing | {"peak_mb": job(many)[2]}
