"""Rigid head motion by least squares against a reference image (Friston 1995).

A sample that has left the field of view carries no weight. niimath's estimator reads it as black, which put it
several millimetres off when a head moved 5 mm in a slab that cut through the brain.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from bidsapp.connectome.damage import sample_voxels
from bidsapp.core.arrays import Array
from bidsapp.preproc.volume import Volume, foreground, shading

REFERENCE_VOLUMES = 12
SAMPLES = 16_000
COARSE_BLUR_MM = 6
TOLERANCE_MM = 0.01  # A fit ends with a step that moves no point of the head by more than about this.
_HEAD_RADIUS_MM = 80
_MIN_GAIN = 0.1  # A volume that is darker than this share of the reference says nothing of where the head is.
_BLOCK = 16  # Volumes that start from each other's result. It is fixed, so that threads change no digit.


def rigid(parameters: Array, centre: Array) -> Array:
    """The transform (4 x 4) for shifts in RAS mm, and turns in radians about x, then y, then z, through `centre`."""
    rotation = Rotation.from_euler("xyz", parameters[3:]).as_matrix()
    return from_matvec(rotation, centre - rotation @ centre + parameters[:3])


def motion_parameters(poses: Array, centre: Array) -> Array:
    """The inverse of `rigid`: volumes x 6, from poses of volumes x 4 x 4."""
    shifts = poses[:, :3, :3] @ centre + poses[:, :3, 3] - centre
    turns = Rotation.from_matrix(poses[:, :3, :3]).as_euler("xyz")
    return np.hstack([shifts, turns])


def _sample(values: Array, voxels: Array) -> Array:
    """A cubic B-spline that is not made to pass through the data: a slight blur, equal at every offset."""
    return ndimage.map_coordinates(values, voxels, output=np.float64, order=3, mode="mirror", prefilter=False)


def _strongest_edges(image: Array, count: int) -> Array:
    """Up to `count` voxels (3 x voxels), spread evenly over the fifth of the image that changes fastest."""
    edges = ndimage.gaussian_gradient_magnitude(image, 0.6)
    return sample_voxels(edges >= np.percentile(edges, 80), count).astype(float)


class _Fit:
    """Gauss-Newton steps that use the reference's gradients (Baker and Matthews 2004), so these are found once."""

    def __init__(self, reference: Volume, brightness: Array, blur_mm: float, n_samples: int) -> None:
        self.blur_mm = blur_mm
        self.centre = reference.centre_of_mass()
        self.affine = reference.affine
        self.last_voxel = np.array(reference.shape)[:, None] - 1
        image = reference.smooth(blur_mm).data
        self.voxels = _strongest_edges(image / brightness, n_samples)
        # Without the division, the side of the head that is nearest to the coil would decide the fit.
        self.weights = self._inside(self.voxels) / brightness[tuple(self.voxels.astype(int))] ** 2

        nudges = 0.05 * np.eye(3)[..., None]
        slopes = [(_sample(image, self.voxels + nudge) - _sample(image, self.voxels - nudge)) / 0.1 for nudge in nudges]
        gradients = np.array(slopes).T @ np.linalg.inv(self.affine[:3, :3])
        arms = apply_affine(self.affine, self.voxels.T) - self.centre
        # Three shifts, three turns, and a change of the whole image's brightness.
        self.design = np.column_stack([gradients, np.cross(arms, gradients), _sample(image, self.voxels)])

    def _inside(self, voxels: Array) -> Array:
        """1 well inside the field of view, falling smoothly to 0 at the outer slices."""
        to_border = np.minimum(voxels, self.last_voxel - voxels).min(axis=0)
        return np.clip(to_border - 0.5, 0, 1)

    def refine(self, volume: Array, pose: Array, steps: int) -> tuple[Array, bool]:
        """The improved `reference_to_volume`, and whether it has settled."""
        image = Volume(volume, self.affine).smooth(self.blur_mm).data if self.blur_mm else volume
        for _ in range(steps):
            in_voxels = np.linalg.solve(self.affine, pose @ self.affine)
            voxels = in_voxels[:3, :3] @ self.voxels + in_voxels[:3, 3:]
            weighted = self.design.T * (self.weights * self._inside(voxels))
            solution = np.linalg.lstsq(weighted @ self.design, weighted @ _sample(image, voxels))[0]
            gain = solution[6]
            if gain < _MIN_GAIN:
                return pose, False
            change = solution[:6] / gain
            pose = pose @ np.linalg.inv(rigid(change, self.centre))
            if np.linalg.norm(change[:3]) + _HEAD_RADIUS_MM * np.linalg.norm(change[3:]) < TOLERANCE_MM:
                return pose, True
        return pose, False


def estimate_motion(series: Array, reference: Volume, threads: int = 1) -> Array:
    """`reference_to_volume` (volumes x 4 x 4) for a series (x, y, z, volumes) on the reference's grid.

    A volume starts from the last pose that settled. If it does not settle at once, the head has jumped, and it is
    fitted blurred first, from the reference's pose.
    """
    brightness = shading(reference, foreground(reference))
    fine = _Fit(reference, brightness, blur_mm=0, n_samples=SAMPLES)
    coarse = _Fit(reference, brightness, blur_mm=COARSE_BLUR_MM, n_samples=SAMPLES // 4)
    n_volumes = series.shape[3]

    def fit_block(first: int) -> list[Array]:
        poses = []
        start = np.eye(4)
        for index in range(first, min(first + _BLOCK, n_volumes)):
            pose, settled = fine.refine(series[..., index], start, steps=5)
            if not settled:
                rough, _ = coarse.refine(series[..., index], np.eye(4), steps=15)
                pose, settled = fine.refine(series[..., index], rough, steps=20)
            if settled:
                start = pose
            poses.append(pose)
        return poses

    with ThreadPoolExecutor(threads) as pool:
        return np.concatenate(list(pool.map(fit_block, range(0, n_volumes, _BLOCK))))


def make_reference(series: Volume) -> Volume:
    """The median of the 12 volumes that are nearest to the run's usual position, aligned with each other."""
    sample = series.data[::2, ::2, ::2]
    usual = np.median(sample, axis=-1, keepdims=True)
    distances = np.abs(sample - usual).mean(axis=(0, 1, 2))
    nearest = np.argsort(distances, kind="stable")[:REFERENCE_VOLUMES]
    volumes = [series.like(series.data[..., index]) for index in nearest]
    poses = estimate_motion(series.data[..., nearest], volumes[0])
    aligned = [volume.onto(volume, pose, mode="nearest").data for volume, pose in zip(volumes, poses, strict=True)]
    return series.like(np.median(aligned, axis=0))
