"""Confound time series with fMRIPrep's names and units, from a run in standard space."""

import numpy as np
from scipy import linalg, ndimage

from bidsapp.connectome.atlases import aal
from bidsapp.connectome.confounds import COMPONENTS_PER_TISSUE, MOTION, displacement_columns
from bidsapp.core.arrays import Array
from bidsapp.preproc import template
from bidsapp.preproc.anatomy import CSF, WHITE
from bidsapp.preproc.volume import Volume
from bidsapp.preproc.warp import Warp

HIGH_PASS_S = 128
MIN_PURITY = 0.9
MIN_VOXELS = 30
_OUT_OF_PLACE = 0.7  # what a voxel's purity counts for where its tissue is not looked for


def nuisance_masks(tissues: Volume, warp: Warp, covered: Array) -> Array:
    """Labels, on the output grid, for the white matter and the CSF that hold next to no grey matter.

    A voxel qualifies if its surroundings are 90% one tissue. Voxels count for less in an AAL region (thalamus and
    pallidum are nearly as bright as white matter), below the cerebrum, and for CSF, near the brain's surface or
    above the ventricles. If fewer than 30 voxels qualify, the best 30 are taken.

    Parameters
    ----------
    tissues, warp
        The person's tissue classes, and the warp from the template to them.
    covered
        Where the run has signal, on the output grid.
    """
    brain = template.brain_fraction(template.OUTPUT_MM)
    points = brain.points()
    height_mm = points[..., 2]
    depth_mm = ndimage.distance_transform_edt(brain.data > 0.5, template.OUTPUT_MM)
    in_region = Volume(aal().labels, aal().affine).at(points, order=0) > 0
    is_cerebral = ~in_region & (height_mm > -5)
    is_ventricular = (depth_mm > 20) & (height_mm > -5) & (height_mm < 32)

    labels = np.zeros(covered.shape, np.uint8)
    for tissue, sigma_mm, in_place in ((WHITE, 2.5, is_cerebral), (CSF, 1.0, is_ventricular)):
        share = tissues.like(tissues.data == tissue).coarsen(2).smooth(sigma_mm)
        purity = np.where(in_place, 1, _OUT_OF_PLACE) * warp.to_template(share, template.OUTPUT_MM).data
        purity[~covered] = 0
        limit = min(MIN_PURITY, np.sort(purity, axis=None)[-MIN_VOXELS])
        labels[covered & (purity >= limit)] = tissue
    return labels


def cosine_basis(n_volumes: int, tr: float) -> Array:
    """The discrete cosines (volumes x order) with periods over 128 s. `tr` is in seconds."""
    highest_order = min(int(2 * n_volumes * tr / HIGH_PASS_S), n_volumes - 1)
    phases = np.pi / n_volumes * np.outer(np.arange(n_volumes) + 0.5, np.arange(1, highest_order + 1))
    return np.sqrt(2 / n_volumes) * np.cos(phases)


def compcor(signals: Array, cosines: Array) -> Array:
    """The five leading components (Behzadi 2007) of volumes x voxels, once high-passed and scaled to unit variance."""
    signals = signals - signals.mean(axis=0, dtype=np.float64)
    signals -= cosines @ (cosines.T @ signals)
    signals /= np.maximum(signals.std(axis=0), 1e-12)
    _, weakest_first = linalg.eigh(signals @ signals.T)
    return weakest_first[:, ::-1][:, :COMPONENTS_PER_TISSUE]


def confounds_table(signals: Array, labels: Array, motion: Array, dummies: int, tr: float) -> dict[str, Array]:
    """The columns of a confounds table by name, each with a row per volume.

    Parameters
    ----------
    signals
        The brain's voxels, volumes x voxels.
    labels
        Each voxel's label from `nuisance_masks`.
    motion
        Shifts in mm and turns in radians, volumes x 6.
    dummies
        The number of leading volumes that are not in steady state.
    tr
        In seconds.
    """
    white = signals[:, labels == WHITE]
    csf = signals[:, labels == CSF]
    steps = np.sqrt(np.mean(np.diff(signals, axis=0) ** 2, axis=1, dtype=np.float64))
    columns = {
        "global_signal": signals.mean(axis=1, dtype=np.float64),
        "csf": csf.mean(axis=1, dtype=np.float64),
        "white_matter": white.mean(axis=1, dtype=np.float64),
        "dvars": np.append(np.nan, steps * 1000 / np.median(signals[dummies])),
        **displacement_columns(motion),
    }
    cosines = cosine_basis(len(signals) - dummies, tr)
    families = {
        "c_comp_cor_": compcor(csf[dummies:], cosines),
        "w_comp_cor_": compcor(white[dummies:], cosines),
        "cosine": cosines,
    }
    for prefix, family in families.items():
        for index, column in enumerate(family.T):
            columns[f"{prefix}{index:02d}"] = np.append(np.zeros(dummies), column)  # 0 in the dummies, as in fMRIPrep
    for index in range(dummies):
        columns[f"non_steady_state_outlier{index:02d}"] = (np.arange(len(signals)) == index).astype(float)
    return columns | dict(zip(MOTION, motion.T, strict=True))
