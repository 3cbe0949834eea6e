"""The names of everything in an output folder."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar

_ENTITY = re.compile(r"(?:^|_)([a-z]+)-((?<=desc-)[a-zA-Z0-9+.]+(?=_)|[a-zA-Z0-9+]+)")


def bids_label(text: str) -> str:
    """`text` with only the characters that BIDS allows in a label.

    >>> bids_label("HAMD item-3")
    'HAMDitem3'
    """
    return re.sub(r"[^a-zA-Z0-9]", "", text)


def entities_of(name: str) -> dict[str, str]:
    """The entities in a file's name, by their short keys.

    pybids' parser is not used, because it knows only a fixed list of entities, without HALFpipe's `feature` and
    XCP-D's `hash`, and because it ends a name at the dot that giga_connectome writes in `desc`. A test holds the two
    equal on all other names.

    >>> entities_of("sub-01_task-rest_desc-denoiseScrubbing.5+gsr_timeseries.tsv")
    {'sub': '01', 'task': 'rest', 'desc': 'denoiseScrubbing.5+gsr'}
    """
    return dict(_ENTITY.findall(name))


def _without_extension(path: Path) -> str:
    """The extension starts at the first dot after the last underscore."""
    entities, underscore, ending = path.name.rpartition("_")
    return entities + underscore + ending.split(".")[0]


def suffix_of(path: Path) -> str:
    """What a file holds, such as `bold`."""
    return _without_extension(path).split("_")[-1]


def is_magnitude(path: Path) -> bool:
    """Whether an image is not the phase, or another part, of a complex one."""
    return entities_of(path.name).get("part", "mag") == "mag"


def sidecar_of(path: Path) -> Path:
    """The JSON file that describes a data file."""
    return path.with_name(_without_extension(path) + ".json")


@dataclass(frozen=True)
class ScanFiles:
    """The outputs of the scan whose name starts with `source`, such as sub-01_task-rest."""

    root: Path
    source: str
    datatype: ClassVar[str]

    @cached_property
    def folder(self) -> Path:
        """Such as OUTPUT_DIR/sub-01/ses-2/func."""
        entities = entities_of(self.source)
        levels = (f"{key}-{entities[key]}" for key in ("sub", "ses") if key in entities)
        return self.root.joinpath(*levels, self.datatype)

    def named(self, ending: str) -> Path:
        """The file whose name is `source` and then `ending`."""
        return self.folder / f"{self.source}_{ending}"

    def figure(self, name: str, atlas: str = "") -> Path:
        """A picture for the participant's report, of something that is not kept otherwise."""
        ending = f"atlas-{atlas}_desc-{name}.png" if atlas else f"desc-{name}.png"
        return self.root / self.source.split("_")[0] / "figures" / f"{self.source}_{ending}"

    def remove_partial_files(self) -> None:
        """Delete what a killed job left half written."""
        for folder in (self.folder, self.figure("any").parent):
            for path in folder.glob(f".part-*-{self.source}_*"):
                # Another run's name may start with this one's, and its job may be writing now.
                if re.search(rf"-{re.escape(self.source)}_(atlas-|desc-|from-|space-|[a-z]+\.)", path.name):
                    path.unlink(missing_ok=True)


class AnatomyFiles(ScanFiles):
    """What is made of a raw T1w image. Without a `space`, an image is in the person's own."""

    datatype = "anat"

    def t1w(self, space: str = "") -> Path:
        """The bias-corrected image."""
        return self._image(space, "desc-preproc_T1w")

    def mask(self, space: str = "") -> Path:
        """The brain mask."""
        return self._image(space, "desc-brain_mask")

    def tissues(self, space: str = "") -> Path:
        """Grey matter, white matter and CSF, as labels."""
        return self._image(space, "dseg")

    def warp(self, space: str) -> Path:
        """The transform from the T1w image to `space`."""
        return self.named(f"from-T1w_to-{space}_mode-image_xfm.nii.gz")

    def _image(self, space: str, ending: str) -> Path:
        return self.named(f"space-{space}_{ending}.nii.gz" if space else f"{ending}.nii.gz")


class RunFiles(ScanFiles):
    """What is made of one run."""

    datatype = "func"

    @property
    def confounds(self) -> Path:
        """The confound time series of a raw run."""
        return self.named("desc-confounds_timeseries.tsv")

    @property
    def coregistration(self) -> Path:
        """The rigid transform from a raw run to its T1w image."""
        return self.named("from-boldref_to-T1w_mode-image_xfm.txt")

    def bold(self, space: str) -> Path:
        """The preprocessed series, which --save-preproc keeps."""
        return self.named(f"space-{space}_desc-preproc_bold.nii.gz")

    def reference(self, space: str) -> Path:
        """The run's reference volume."""
        return self.named(f"space-{space}_boldref.nii.gz")

    def mask(self, space: str) -> Path:
        """The voxels of the brain that the run covers."""
        return self.named(f"space-{space}_desc-brain_mask.nii.gz")

    @property
    def record(self) -> Path:
        """Written last: a run without it is unfinished."""
        return self.named("qc.json")

    @property
    def outliers(self) -> Path:
        """Each volume's motion, and whether it is censored."""
        return self.named("outliers.tsv")

    def timeseries(self, atlas: str) -> Path:
        """The denoised regional signals."""
        return self.named(f"atlas-{atlas}_stat-mean_timeseries.tsv")

    def correlation(self, atlas: str) -> Path:
        """The static connectome, as Pearson r."""
        return self.named(f"atlas-{atlas}_stat-pearsoncorrelation_relmat.tsv")

    def graphs(self, atlas: str) -> Path:
        """The sliding-window graphs."""
        return self.named(f"atlas-{atlas}_desc-dynamic_relmat.h5")

    def coverage(self, atlas: str) -> Path:
        """The share of each region that has a signal."""
        return self.named(f"atlas-{atlas}_stat-coverage_bold.tsv")


def recipe_file(root: Path) -> Path:
    """The one recipe of the folder's features."""
    return root / "code" / "recipe.json"


def participant_report(root: Path, participant: str) -> Path:
    """One person's page."""
    return root / f"{participant}.html"


def finished_runs(root: Path, participant: str = "sub-*") -> list[RunFiles]:
    """The runs that have a record, in the order of their names. `participant` is a pattern."""
    records = [*root.glob(f"{participant}/func/sub-*_qc.json"), *root.glob(f"{participant}/ses-*/func/sub-*_qc.json")]
    return [RunFiles(root, path.name.removesuffix("_qc.json")) for path in sorted(records)]


@dataclass(frozen=True)
class AtlasFiles:
    """The copy of an atlas in an output folder."""

    root: Path
    name: str

    @property
    def description(self) -> Path:
        """Its name, credit and terms."""
        return self.root / f"atlas-{self.name}_description.json"

    def image(self, space: str) -> Path:
        """Its label image."""
        return self.root / f"tpl-{space}" / "anat" / f"tpl-{space}_atlas-{self.name}_dseg.nii.gz"

    def dlabel(self, space: str) -> Path:
        """In place of `image`, for a CIFTI atlas."""
        return self.image(space).with_name(f"tpl-{space}_atlas-{self.name}_dseg.dlabel.nii")


@dataclass(frozen=True)
class AnalysisFiles:
    """The outputs of one group analysis."""

    folder: Path
    name: str

    def table(self, suffix: str) -> Path:
        """A table of the whole analysis, such as its metrics."""
        return self.folder / f"desc-{bids_label(self.name)}_{suffix}.tsv"

    def explanation(self, model: str, atlas: str, method: str, ending: str, scan: str = "") -> Path:
        """A group map, or with `scan` (such as sub-01_ses-2) one person's."""
        name = f"atlas-{atlas}_model-{bids_label(model)}_desc-{method}_{ending}"
        return self._personal(scan, name) if scan else self.folder / name

    def matrix(self, atlas: str, label: str) -> Path:
        """A mean or an effect of every connection."""
        return self.folder / f"atlas-{atlas}_desc-{label}_relmat.tsv"

    def harmonised(self, scan: str, atlas: str) -> Path:
        """One scan's connectome after ComBat."""
        return self._personal(scan, f"atlas-{atlas}_desc-combat_relmat.tsv")

    def _personal(self, scan: str, ending: str) -> Path:
        return self.folder.joinpath(*scan.split("_"), f"{scan}_{ending}")

    def figure(self, name: str) -> Path:
        """A figure of the report."""
        return self.folder / "figures" / f"{name}.svg"

    @property
    def model(self) -> Path:
        """The folder of the exported model."""
        return self.folder / "model"

    @property
    def report(self) -> Path:
        """The page to read."""
        return self.folder / "report.html"
