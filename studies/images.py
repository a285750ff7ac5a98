"""Handwritten digits as flat, square images, and what the studies do to them."""

import math

import numpy as np
from scipy import ndimage

import ppl_compare as pc


def digit_sets(quick: bool) -> tuple[pc.Dataset, pc.Dataset]:
    """Training and test images. The quick ones need no download."""
    if quick:
        digits = pc.load_data("digits")
        return pc.published_split(digits, 0)[1], digits.take(np.arange(60))
    return pc.load_data("mnist"), pc.load_data("mnist-test")


def squares(x: np.ndarray) -> np.ndarray:
    side = math.isqrt(x.shape[1])
    return x.reshape(len(x), side, side)


def rotated(x: np.ndarray, degrees: float) -> np.ndarray:
    """Clockwise about the centre, with blank corners."""
    turned = ndimage.rotate(squares(x), -degrees, (1, 2), False, order=1, mode="grid-constant")
    return turned.reshape(x.shape)
