"""A multi-site cohort with a known, planted difference between patients and controls."""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import ndimage

from bidsapp.compute.parallel import run_tasks
from bidsapp.connectome.atlases import aal
from bidsapp.connectome.confounds import MOTION, displacement_columns, jenkinson_fd
from bidsapp.connectome.extraction import resample_labels
from bidsapp.core.data_options import Simulation
from bidsapp.core.names import RunFiles, sidecar_of
from bidsapp.core.storage import digest, read_json, write_array, write_image, write_json, write_table
from bidsapp.importers.download import Signals
from bidsapp.importers.importing import start_dataset, write_signals
from bidsapp.simulation import lifelike

TR = 2.0
SPACE = "MNI152NLin2009cAsym"
PLANTED = ("Frontal_Sup_Medial_L", "Insula_L", "Cingulum_Ant_R", "Hippocampus_R", "Precuneus_L", "Thalamus_R")
N_NETWORKS = 8
DUMMY_VOLUMES = 2
STATE_VOLUMES = 60


@dataclass(frozen=True)
class Person:
    """A made-up participant. `index` and `site` count from 0. Only a lifelike study gives `traits`."""

    index: int
    site: int
    patient: bool
    traits: lifelike.Traits | None = None

    @property
    def label(self) -> str:
        """The BIDS name, such as sub-001."""
        return f"sub-{self.index + 1:03d}"


class Draw(IntEnum):
    """What a stream of random numbers is for. Each has its own, so that no setting changes another's values."""

    COHORT = 0
    SIGNALS = 1
    NETWORKS = 2
    SITE = 3
    SCAN = 4
    DOWNLOAD = 5
    CLINIC = 6


def random_stream(design: Simulation, purpose: Draw, *index: int) -> np.random.Generator:
    """The random numbers for one purpose, and for one person or site if an `index` is given."""
    return np.random.default_rng([design.seed, int(purpose), *index])


def draw_cohort(design: Simulation) -> tuple[list[Person], pd.DataFrame]:
    """People and their phenotypes. Except in a lifelike study, age and sex do not depend on the diagnosis."""
    random = random_stream(design, Draw.COHORT)
    count = design.participants
    site = np.arange(count) % design.sites
    patient = np.zeros(count, bool)
    for index, share in enumerate(np.linspace(design.prevalence[0], design.prevalence[-1], design.sites)):
        members = random.permutation(np.flatnonzero(site == index))
        patient[members[: round(share * len(members))]] = True
    people = [Person(index, int(site[index]), bool(patient[index])) for index in range(count)]
    item3 = random.choice(5, count, p=[0.23, 0.3, 0.25, 0.15, 0.07])
    table = pd.DataFrame(
        {
            "participant_id": [person.label for person in people],
            "group": np.where(patient, "MDD", "control"),
            "site": [f"site{index + 1}" for index in site],
            "age": random.integers(18, 66, count),
            "sex": random.choice(["female", "male"], count),
            "hamd": np.where(patient, random.integers(14, 30, count) + item3, random.integers(0, 7, count)),
            "hamd_item3": pd.Series(item3, dtype="Int64").where(patient),
        }
    )
    if design.effect == "lifelike":
        traits, table = lifelike.draw_traits(random, table)
        people = [replace(person, traits=own) for person, own in zip(people, traits, strict=True)]
    return people, table


def _slow_noise(random: np.random.Generator, n_volumes: int, n_columns: int) -> NDArray[np.float64]:
    """Volumes x columns of standardised noise, which is smooth in time as BOLD is."""
    noise = ndimage.gaussian_filter1d(random.standard_normal((n_volumes, n_columns)), 0.8, axis=0)
    return np.asarray((noise - noise.mean(axis=0)) / noise.std(axis=0))


def neural_signals(design: Simulation, person: Person) -> NDArray[np.float64]:
    """AAL signals (volumes x 116): shared networks, a site's and a person's deviations, and the planted effect.

    `static`: the planted regions share an extra source in patients.
    `dynamic`: the planted regions form two halves, each with a source of its own. In controls the two are
    independent. In patients they are one source whose sign alternates, so static connectivity is the same.
    `lifelike`: see that module.
    """
    regions = aal().regions
    volumes = design.volumes
    random = random_stream(design, Draw.SIGNALS, person.index)
    planted = [regions.index(name) for name in PLANTED]
    if person.traits:
        loadings = lifelike.loadings(random, person.traits, planted, design.effect_size)
    else:
        network_of_region = random_stream(design, Draw.NETWORKS).integers(N_NETWORKS, size=len(regions))
        loadings = np.where(network_of_region == np.arange(N_NETWORKS)[:, None], 0.7, 0)
    deviating = (N_NETWORKS, len(regions))
    site_deviations = random_stream(design, Draw.SITE, person.site).standard_normal(deviating)
    loadings[:N_NETWORKS] += 0.15 * design.site_effect * site_deviations
    loadings[:N_NETWORKS] += 0.1 * random.standard_normal(deviating)
    signals = _slow_noise(random, volumes, len(loadings)) @ loadings + _slow_noise(random, volumes, len(regions))

    sources = _slow_noise(random, volumes, 2)
    if design.effect == "static" and person.patient:
        signals[:, planted] += design.effect_size * sources[:, :1]
    if design.effect == "dynamic":
        if person.patient:
            state = (np.arange(volumes) + random.integers(2 * STATE_VOLUMES)) // STATE_VOLUMES % 2
            sources[:, 1] = np.where(state == 0, sources[:, 0], -sources[:, 0])
        # Uncorrelated over the whole run, exactly, in both classes.
        sources = np.linalg.qr(sources - sources.mean(axis=0))[0] * np.sqrt(volumes)
        signals[:, planted] += 2 * design.effect_size * sources[:, np.arange(len(planted)) % 2]
    return signals


def head_motion(random: np.random.Generator, n_volumes: int, person: Person | None = None) -> NDArray[np.float64]:
    """Translations in mm and rotations in radians (volumes x 6): a slow drift and a few jerks."""
    step_mm = random.uniform(0.01, 0.03)
    if person and person.traits:
        step_mm = 0.018 * person.traits.restlessness
    steps = step_mm * random.standard_normal((n_volumes, 6))
    steps[random.random(n_volumes) < 0.02] *= 8
    return np.asarray(np.cumsum(steps, axis=0) / [1, 1, 1, 60, 60, 60])


@cache
def _grid(voxel_mm: float) -> tuple[NDArray[np.int16], NDArray[np.float64]]:
    """AAL's labels on a grid in standard space, and its affine."""
    affine = nib.affines.from_matvec(voxel_mm * np.eye(3), [-96, -132, -78])
    shape = [int(extent // voxel_mm) + 1 for extent in (192, 228, 192)]
    return resample_labels(aal(), shape, affine)[0], affine


def _write_fmriprep(root: Path, design: Simulation, person: Person) -> None:
    """Each voxel follows its region's signal, a nuisance signal that all share, and noise of its own."""
    random = random_stream(design, Draw.SCAN, person.index)
    volumes = design.volumes
    labels, affine = _grid(design.voxel_size)
    mask = ndimage.binary_dilation(labels > 0, iterations=int(np.ceil(8 / design.voxel_size)))
    motion = head_motion(random, volumes, person)
    tissue = _slow_noise(random, volumes, 2)
    nuisance = 0.5 * tissue.sum(axis=1) + motion[:, :3].sum(axis=1) + np.linspace(0, 2, volumes)
    nuisance[:DUMMY_VOLUMES] += 20
    regional = np.vstack([np.zeros(volumes), neural_signals(design, person).T]) + nuisance
    voxels = regional.astype(np.float32)[labels[mask]]
    voxels = 1000 + 10 * (voxels + random.standard_normal(voxels.shape, dtype=np.float32))
    data = np.zeros((*mask.shape, volumes), np.int16, order="F")
    data[mask] = voxels.round()

    files = RunFiles(root, f"{person.label}_task-rest")
    bold = files.bold(SPACE)
    brain = files.mask(SPACE)
    image = nib.Nifti1Image(data, affine)
    image.header.set_xyzt_units("mm", "sec")
    image.header.set_zooms((*image.header.get_zooms()[:3], TR))
    write_image(bold, image)
    write_json(sidecar_of(bold), {"RepetitionTime": TR, "TaskName": "rest", "SkullStripped": False})
    write_image(brain, nib.Nifti1Image(mask.astype(np.uint8), affine))
    write_json(sidecar_of(brain), {"Type": "Brain", "Sources": [f"bids::{bold.relative_to(root)}"]})
    columns: dict[str, Any] = dict(zip(MOTION, motion.T, strict=True))
    columns |= {
        "global_signal": voxels.mean(axis=0),
        "white_matter": 900 + tissue[:, 0],
        "csf": 1200 + tissue[:, 1],
        **displacement_columns(motion),
    }
    columns |= {f"non_steady_state_outlier{i:02d}": np.arange(volumes) == i for i in range(DUMMY_VOLUMES)}
    write_array(files.confounds, np.column_stack(list(columns.values())), list(columns))


def _write_timeseries(root: Path, design: Simulation, person: Person) -> None:
    signals = Signals({"AAL": (aal().regions, neural_signals(design, person).round(4))})
    write_signals(root, person.label, signals, {"RepetitionTime": TR, "Denoising": "simulated"})


def _write_raw(root: Path, design: Simulation, person: Person) -> None:
    """Sites differ in how they tilt and store their slices. The true motion goes under code/."""
    from bidsapp.simulation import raw

    random = random_stream(design, Draw.SCAN, person.index)
    files = RunFiles(root, f"{person.label}_task-rest")
    scanner = raw.Acquisition(
        voxel_mm=min(design.voxel_size, 4),
        tr=TR,
        axes="RAS" if person.site % 2 else "LAS",
        tilt_degrees=15 * (person.site % 3),
        dummies=DUMMY_VOLUMES,
    )
    head = raw.Head.draw(random)
    motion = head_motion(random, design.volumes, person)
    raw.write_t1w(root / person.label / "anat" / person.label, head, scanner, random)
    raw.write_bold(files.folder / files.source, head, scanner, neural_signals(design, person), motion, random)
    write_array(root / "code" / f"{files.source}_motion.tsv", motion, MOTION)


def simulate(root: Path, design: Simulation, workers: int) -> None:
    """Write a BIDS data set into `root`, with its settings and the planted regions in code/simulation.json."""
    start_dataset(root, f"Simulated depression cohort {digest(design)[:8]}")
    if design.kind == "raw":
        path = root / "dataset_description.json"
        write_json(path, read_json(path) | {"DatasetType": "raw"})
    people, table = draw_cohort(design)
    write = {"fmriprep": _write_fmriprep, "timeseries": _write_timeseries, "raw": _write_raw}[design.kind]
    list(run_tasks("People", write, [(root, design, person) for person in people], workers))
    if design.effect == "lifelike" and design.kind == "timeseries":  # Signals come without motion parameters.
        motions = [
            head_motion(random_stream(design, Draw.SCAN, person.index), design.volumes, person) for person in people
        ]
        table["mean_fd"] = [jenkinson_fd(motion).mean().round(4) for motion in motions]
    write_table(root / "participants.tsv", table)
    planted = PLANTED if design.effect != "none" else ()
    write_json(root / "code" / "simulation.json", {"Settings": design, "PlantedRegions": planted})
