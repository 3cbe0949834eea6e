"""Every option, typed, defaulted and explained once. Flags, config files and docs/options.md come from here."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

LEVELS = ("participant", "group", "predict", "check")

Denoise = Literal[
    "friston24_gsr", "friston24", "8P", "9P", "24P", "27P", "32P", "36P", "acompcor", "acompcor_gsr", "none"
]


def option(default: Any, text: str, *, within: tuple[float, float] | None = None, alias: str = "") -> Any:
    """A field with its help text, the range that its numbers must lie in, and another spelling of its flag."""
    return field(default=default, metadata={"help": text, "within": within, "alias": alias})


@dataclass(frozen=True)
class Selection:
    """Which scans to use."""

    participant_label: tuple[str, ...] = option(
        (), "Participants, with or without 'sub-', or a file of them. Default: all."
    )
    session_label: tuple[str, ...] = option((), "Sessions, with or without 'ses-', or a file of them. Default: all.")
    task_id: tuple[str, ...] = option(
        (), "Tasks, or a file of them. Default: those with 'rest' in their name, or the only task."
    )
    bids_filter_file: Path | None = option(None, "JSON file of BIDS entities under the key 'bold', as in fMRIPrep.")


@dataclass(frozen=True)
class Recipe:
    """How signals are made (participant level). An output folder holds one recipe."""

    denoise: Denoise = option("friston24_gsr", "Confounds to regress out.")
    smoothing: float = option(4.0, "Gaussian FWHM in mm; 0 is off.", within=(0, 30))
    band: tuple[float, float] = option((0.01, 0.1), "Pass band in Hz; 0 leaves that side open.", within=(0, 10))
    fd_metric: Literal["jenkinson", "power"] = option("jenkinson", "Definition of framewise displacement (FD).")
    fd_thresh: float = option(0.2, "Censor volumes above this FD, in mm; 0 is off.", within=(0, 100))
    dummy_scans: int | Literal["auto"] = option("auto", "Volumes to drop at the start.", within=(0, 1000))
    min_coverage: float = option(0.5, "A region with a smaller share of its voxels covered is n/a.", within=(0, 1))
    window: int = option(50, "Length of a sliding window, in volumes.", within=(5, 10_000))
    stride: int = option(3, "Step between windows, in volumes.", within=(1, 10_000))
    edge_density: float = option(0.3, "Share of a window's region pairs that become edges.", within=(0.001, 1))


@dataclass(frozen=True)
class Study:
    """Who is compared with whom (group level)."""

    phenotypes: Path | None = option(None, "TSV, CSV or xlsx table, or a BIDS folder of such. Default: BIDS_DIR.")
    target: str | None = option(None, "Column to predict. Default: the one called group, diagnosis or dx.")
    target_type: Literal["auto", "classes", "score"] = option(
        "auto", "Whether the target's values are classes or a score; auto takes a column of many numbers as a score."
    )
    positive: tuple[str, ...] = option(
        (),
        "Make two classes: the values of the positive one, or a rule such as '>=17'. "
        "Default: of two values, the one that is not a control.",
    )
    negative: tuple[str, ...] = option(
        (),
        "Values of the negative class, or a rule. People in neither class are left out. "
        "Default: the controls, or without a plain control value everyone else.",
    )
    baseline: str | None = option(
        None,
        "Predict a treatment response from the baseline scan: the column of the baseline score, or the baseline "
        "session. The baseline score is controlled for.",
    )
    follow_up: str | None = option(None, "Session of the later score. Default: the only other one that has a score.")
    response: Literal["later", "change", "reduction"] | None = option(
        None,
        "With --baseline, predict the later score, its change, or its reduction in percent; "
        "add --positive '>=50' for responders. Default: later.",
    )
    where: tuple[str, ...] = option((), "Keep people who meet every rule, such as 'age >= 18' or 'group == MDD'.")
    missing_values: tuple[str, ...] = option(
        (),
        "Codes that stand for a missing value, as 999 for every column or hamd=99 for one. "
        "With 'none', a number that looks like such a code is taken as real.",
    )
    site_column: str | None = option(
        None,
        "Column that names the site, or 'none'. Default: site; else a column such as scanner or centre; else the "
        "scanners in the sidecars.",
    )
    covariates: tuple[str, ...] = option(
        (),
        "What to control for beside site: columns, mean_fd, or 'none'. Default: age, sex and mean FD, where known.",
    )
    predictors: tuple[str, ...] = option((), "Clinical or structural columns that may predict beside the brain.")
    family_column: str | None = option(
        None, "Column that names families, who stay in one fold. Default: family_id, if there is one."
    )
    severity: str | None = option(
        None, "Column of scores to correlate with the key regions' edges in the positive class."
    )
    describe: tuple[str, ...] = option((), "Further columns for Table 1.")
    subgroups: tuple[str, ...] = option(
        (), "Columns to give the results by, beside site, sex and age, such as medication. Numbers are cut into thirds."
    )
    max_mean_fd: float = option(
        0.2,
        "Exclude runs above this mean FD, in mm; 0 is off. If given, it also holds for a mean_fd column where there "
        "are no FD files.",
        within=(0, 100),
    )
    max_mean_fd_given: bool = False

    @property
    def asks_for_motion_limit(self) -> bool:
        """Whether `max_mean_fd` is the user's own choice, which may be the same number as the default."""
        return self.max_mean_fd_given or self.max_mean_fd != Study.max_mean_fd


@dataclass(frozen=True)
class Training:
    """How models are trained and validated (group level)."""

    models: tuple[str, ...] = option(
        ("brainnetcnn", "depressiongraph", "linear", "amplitude"),
        "Models; a variant follows a colon, as in svm:clustering. Your own is FILE.py:NAME, also for predict.",
    )
    form: Literal["default", "paper"] = option("default", "Build and train networks our way, or as their papers do.")
    cv: Literal["kfold", "holdout", "loso"] = option(
        "kfold", "K folds, one hold-out set of 1/K of the people, or leave one site out."
    )
    folds: int = option(5, "K, the number of folds.", within=(2, 100))
    repeats: int | None = option(
        None,
        "Repeat the split this many times. Default: for K folds, 1,200 over the number of people, rounded down, "
        "and from 1 to 10; otherwise 1.",
        within=(1, 100),
    )
    inner_folds: int = option(
        3,
        "Models in each fold's ensemble. With 1, one model trains on the whole training part, uncalibrated.",
        within=(1, 20),
    )
    splits: Path | None = option(None, "Use the splits.tsv of an earlier analysis.")
    adjust: Literal["confounds", "none"] = option(
        "confounds", "Train on what site and the covariates leave unexplained, or on the plain labels as the papers do."
    )
    harmonize: Literal["combat", "none"] = option("combat", "Site correction, where there are several sites.")
    new_site: Literal["none", "adapt"] = option(
        "none",
        "At a site that training never saw: no correction, or one estimated from its unlabelled scans.",
    )
    balance: Literal["none", "weights", "smote"] = option("weights", "How to treat unequal class sizes.")
    calibrate: Literal["platt", "none"] = option("platt", "Map scores to probabilities on inner out-of-fold scores.")
    permutations: int = option(
        0,
        "Refit everything this many times on shuffled labels, in place of the quick test that refits linear alone.",
        within=(0, 100_000),
    )
    learning_curve: bool = option(False, "Also train on a quarter, a half and three quarters of the training people.")
    skip_final_fit: bool = option(False, "Only validate: train and export no model on the whole cohort.")
    epochs: int | None = option(None, "Most epochs for every network. Default: each model's own.", within=(1, 10_000))
    set: tuple[str, ...] = option((), "Hyperparameters, such as brainnetcnn.rate=1e-4; see docs/options.md.")
    seed: int = option(0, "Seed of the splits and of every model.", within=(0, 2**32 - 1))
    device: Literal["auto", "cpu", "cuda"] = option(
        "auto", "Where networks train. auto takes a GPU if there is one and a network trains long."
    )


@dataclass(frozen=True)
class Cluster:
    """Where training jobs run (group level)."""

    executor: Literal["local", "slurm"] = option("local", "On this machine, or in a Slurm job array.")
    slurm_tasks: int = option(20, "Most array tasks that the jobs are shared among.", within=(1, 1000))
    slurm_options: tuple[str, ...] = option(
        (), "sbatch options of each task, without dashes, such as partition=gpu gpus=1 time=2:00:00."
    )
    slurm_python: str | None = option(
        None, "Command that starts Python on a node. Default: this Python, in this Singularity image if there is one."
    )


@dataclass(frozen=True)
class Settings:
    """General options."""

    bids_dir: Path
    output_dir: Path
    level: str
    selection: Selection = Selection()
    recipe: Recipe = Recipe()
    study: Study = Study()
    protocol: Training = Training()
    cluster: Cluster = Cluster()
    given: frozenset[str] = frozenset()  # The options that a flag, the config file or the preset set.
    atlases: tuple[str, ...] = option(
        (),
        "Atlas names, label images or BIDS atlas data sets. Default: AAL and HarvardOxford for images, and all "
        "that are present for time series and at the group level.",
    )
    derivatives: Path | None = option(None, "fMRIPrep output that belongs to a raw BIDS_DIR.")
    save_preproc: bool = option(False, "Keep the 4D images in standard space that are made from raw scans.")
    features: tuple[Path, ...] = option((), "Folders that group and predict read features from. Default: OUTPUT_DIR.")
    name: str | None = option(None, "Name of the analysis under group/ or predict/. Default: the target.")
    model: Path | None = option(None, "An exported model, for predict to apply, or for participant to use its recipe.")
    site: str | None = option(None, "For predict, the site of every scan. Default: as in the phenotypes, or a new one.")
    same_sites: bool = option(
        False, "For predict on another data set: a site with the name of a training site is that very site."
    )
    accept_other_pipeline: bool = option(False, "Let predict score signals of another, or an unstated, denoising.")
    skip_source_check: bool = option(
        False, "Let group and predict use features without holding them against the scans that are in reach."
    )
    overwrite: bool = option(False, "Replace features that were made with another recipe, or from another data set.")
    preset: str | None = option(None, "A paper's protocol: brainnetcnn-paper or depressiongraph-paper.")
    config: Path | None = option(None, "TOML file of options. Flags win over it, and it wins over a preset.")
    nprocs: int | None = option(
        None, "Cores to use. Default: all that the job was given.", within=(1, 4096), alias="--n-cpus"
    )
    mem_mb: int | None = option(
        None,
        "Run fewer workers at once, so as to fit this memory. Default: all that the job was given.",
        within=(1, 1e9),
    )
    work_dir: Path | None = option(
        None, "Scratch files and finished training jobs. Default: OUTPUT_DIR/.work.", alias="-w"
    )
    skip_bids_validation: bool = option(False, "Do not run the BIDS validator.", alias="--skip-bids-validator")

    @property
    def work(self) -> Path:
        """The folder for scratch files and finished training jobs."""
        return self.work_dir or self.output_dir / ".work"


SECTIONS: dict[str, Any] = {
    "selection": Selection,
    "recipe": Recipe,
    "study": Study,
    "protocol": Training,
    "cluster": Cluster,
}
