"""The guided filter in numpy, in double precision, to check the kernels against."""

import numpy as np


def box_mean(image: np.ndarray, radius: int) -> np.ndarray:
    """Return the mean over square windows that are cut off at the edges."""
    for axis in (0, 1):
        length = image.shape[axis]
        sums = np.insert(np.cumsum(image, axis), 0, 0, axis)
        first = np.maximum(np.arange(length) - radius, 0)
        last = np.minimum(np.arange(length) + radius + 1, length)
        counts = (last - first).reshape([-1 if i == axis else 1 for i in range(image.ndim)])
        image = (sums.take(last, axis) - sums.take(first, axis)) / counts
    return image


def guided_filter(image: np.ndarray, guide: np.ndarray, radius: int, epsilon: float) -> np.ndarray:
    """Filter each channel of `image` under the same channel of `guide`."""
    image, guide = image.astype(np.float64), guide.astype(np.float64)
    mean_guide, mean_image = box_mean(guide, radius), box_mean(image, radius)
    variance = box_mean(guide * guide, radius) - mean_guide**2
    covariance = box_mean(guide * image, radius) - mean_guide * mean_image
    a = covariance / (variance + epsilon)
    b = mean_image - a * mean_guide
    return box_mean(a, radius) * guide + box_mean(b, radius)
