"""Subsystems over silx's kernels. Each knows only its handle."""

import os

import numpy as np
import pyopencl as cl
from numpy.typing import ArrayLike, NDArray

from clenv import DriverError, EnvInfo

MODES = ("reflect", "nearest", "wrap")


def _plane(values: ArrayLike) -> NDArray[np.float32]:
    plane = np.asarray(values, np.float32)
    if plane.ndim != 2 or not plane.size:
        raise ValueError(f"expected rows and columns, not the shape {plane.shape}")
    return plane


class Convolution:
    """Convolves with a square of odd side, as `scipy.ndimage.convolve` does."""

    def __init__(self, info: EnvInfo, weights: ArrayLike, mode: str = "reflect") -> None:
        weights = _plane(weights)
        self.side = len(weights)
        if weights.shape != (self.side, self.side) or self.side % 2 == 0:
            raise ValueError(f"the weights must be a square of odd side, not {weights.shape}")
        if mode not in MODES:
            raise ValueError(f"the mode must be one of {MODES}, not {mode!r}")
        self.info = info.specialize({"USED_CONV_MODE": f"CONV_MODE_{mode.upper()}"})
        self.kernel = self.info.kernel("convol_2D_XY")
        self.weights = self.info.to_device(weights)

    def __call__(self, image: ArrayLike) -> NDArray[np.float32]:
        image = _plane(image)
        height, width = image.shape
        if self.side // 2 > min(height, width):  # the kernel folds an index back only once
            raise ValueError(f"an image of shape {image.shape} is too small for these weights")
        source, result = self.info.to_device(image), self.info.empty(image.shape, np.float32)
        sizes = (self.side, self.side, width, height, 1)
        self.kernel(source, result, self.weights, *sizes, size=(width, height))
        return self.info.to_host(result)


class Median:
    """Takes each window's median, as `scipy.ndimage.median_filter` does with mode "nearest"."""

    def __init__(self, info: EnvInfo, rows: int, columns: int) -> None:
        if not all(side > 0 and side % 2 for side in (rows, columns)):
            raise ValueError(f"the window's sides must be odd, not {rows} and {columns}")
        # In a taller window work-items share a column. On PoCL 3.0 that gives wrong medians, with
        # plain pyopencl too, though Oclgrind 21.10 gets them right.
        if rows > 7:
            raise ValueError(f"the window may have up to 7 rows, not {rows}")
        self.info = info.require(api="opencl", kernels=["medfilt2d"])
        # The kernel has barriers inside branches, which crash PoCL 5 in plain pyopencl too.
        if "PoCL 5." in info.platform.version and os.environ.get("POCL_WORK_GROUP_METHOD") != "cbs":
            raise DriverError(
                "PoCL 5 crashes on silx's median. Set POCL_WORK_GROUP_METHOD=cbs, or upgrade PoCL."
            )
        self.kernel = info.kernel("medfilt2d")
        self.radii = (rows // 2, columns // 2)
        # A group sorts one window, and each work-item holds one of its columns.
        self.group = max(8, 1 << (columns - 1).bit_length())  # the sort needs a power of two
        self.scratch = cl.LocalMemory(self.group * 8 * np.float32().nbytes)

    def __call__(self, image: ArrayLike) -> NDArray[np.float32]:
        image = _plane(image)
        height, width = image.shape
        source, result = self.info.to_device(image), self.info.empty(image.shape, np.float32)
        arguments = (source, result, self.scratch, *self.radii, height, width)
        self.kernel(*arguments, size=(self.group, width), group=(self.group, 1))
        return self.info.to_host(result)
