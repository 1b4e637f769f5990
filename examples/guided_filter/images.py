"""Image files as float32 arrays of shape (height, width, channels), from 0 to 1."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps


def noisy_shapes(height: int = 384, width: int = 512, seed: int = 0) -> np.ndarray:
    """Make a picture with sharp edges and noise."""
    y, x = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    image = np.stack([0.2 + 0.3 * x, 0.3 + 0.3 * y, np.full_like(x, 0.6)], axis=-1)
    image[np.hypot((x - 0.33) * width / height, y - 0.45) < 0.27] = (0.95, 0.75, 0.2)
    image[(abs(x - 0.72) < 0.16) & (abs(y - 0.62) < 0.24)] = (0.1, 0.15, 0.2)
    noise = np.random.default_rng(seed).normal(0, 0.05, image.shape)
    return np.clip(image + noise, 0, 1).astype(np.float32)


def read(path: Path) -> np.ndarray:
    """Read a grey or colour image, upright and without its transparency."""
    with Image.open(path) as opened:
        image = ImageOps.exif_transpose(opened)
        if image.mode.startswith("I;16"):
            pixels = np.asarray(image, np.float32) / 65535
        elif image.mode in ("I", "F"):
            raise ValueError(f"{path} has 32-bit pixels of unknown range. Save it as 8 or 16 bits")
        else:
            grey = image.mode in ("1", "L", "LA")
            pixels = np.asarray(image.convert("L" if grey else "RGB"), np.float32) / 255
    return np.atleast_3d(pixels)


def write(path: Path, image: np.ndarray) -> None:
    """Write an image with 8 bits to a channel."""
    pixels = np.rint(np.clip(image, 0, 1) * 255).astype(np.uint8)
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(path)
