"""Fourier transforms as matrix products, in n log n for any length.

A short one is one product. A longer one is split by Cooley and Tukey's rule into products with
small matrices. A length that has no small factor becomes a convolution, by Bluestein's.
Signals are [rows, parts, length], where the parts are the real one and perhaps the imaginary.
"""

import math

import numpy as np
import onnx_ir as ir

from ....graph import attribute, require
from ....graph.arrays import Array, spells_out
from ..internal import windows

_LARGEST_MATRIX = 1 << 16  # elements
_LARGEST_RADIX = 64
_AXIS_IS_AN_INPUT = 20  # from this opset on


def _roots(turns: np.ndarray, length: int, sign: int) -> np.ndarray:
    return np.exp(sign * 2j * np.pi * (turns % length) / length)


def _matrix(x: Array, length: int, count: int, sign: int) -> np.ndarray:
    """From x's parts × `length` samples to 2 × `count` frequencies."""
    w = _roots(np.outer(np.arange(length), np.arange(count)), length, sign)
    blocks = [[w.real, w.imag], [-w.imag, w.real]]
    return np.block(blocks[: x.shape[1]]).astype(x.dtype)


def _times(x: Array, factors: np.ndarray, axis: int) -> Array:
    """The product with complex constants. x has its parts on `axis`, where they have one."""
    real, imaginary = factors.real.astype(x.dtype), factors.imag.astype(x.dtype)
    if x.shape[axis] == 1:
        return x * np.concatenate([real, imaginary], axis)
    return x * real + x.flip(axis) * np.concatenate([-imaginary, imaginary], axis)


def _transform(x: Array, sign: int, count: int | None = None) -> Array:
    """The first `count` frequencies, unscaled."""
    rows, parts, length = x.shape
    count = count or length
    if parts * length * 2 * count <= _LARGEST_MATRIX:
        # As a batch of one, which the layers' kernels do not take, it is never rounded to bf16.
        product = x.reshape(1, rows, -1) @ _matrix(x, length, count, sign)[None]
        return product.reshape(rows, 2, count)
    radices = [each for each in range(2, _LARGEST_RADIX + 1) if length % each == 0]
    if not radices:
        return _by_convolution(x, sign).part(2, 0, count)
    radix = min(radices, key=lambda each: abs(math.log(each * each / length)))
    rest = length // radix
    # Sample j₁ · rest + j₂ goes to frequency k₁ + radix · k₂. First j₁ becomes k₁, then j₂ k₂.
    outer = x.like(_matrix(x, radix, radix, sign).T) @ x.reshape(rows, -1, rest)
    twiddles = _roots(np.outer(np.arange(radix), np.arange(rest)), length, sign)
    turned = _times(outer.reshape(rows, 2, radix, rest).move(1, 2), twiddles[:, None], -2)
    inner = _transform(turned.reshape(-1, 2, rest), sign, -(-count // radix))
    return inner.reshape(rows, radix, 2, -1).move(1, -1).reshape(rows, 2, -1).part(2, 0, count)


def _by_convolution(x: Array, sign: int) -> Array:
    """As j k = (j² + k² − (k − j)²) / 2, a transform is a convolution with a chirp."""
    length = x.shape[-1]
    size = 1 << (2 * length - 2).bit_length()
    chirp = _roots(np.arange(length, dtype=np.int64) ** 2, 2 * length, sign)
    circular = np.concatenate([chirp, np.zeros(size - 2 * length + 1), chirp[:0:-1]]).conj()
    spectrum = _transform(_times(x, chirp[None], -2).pad({2: (0, size - length)}), -1)
    filtered = _times(spectrum, np.fft.fft(circular)[None] / size, -2)
    return _times(_transform(filtered, 1, length), chirp[None], -2)


def _along(x: Array, axis: int, sign: int, count: int) -> Array:
    """The transform along one axis of a tensor that has its parts last."""
    require(x.shape[-1] in (1, 2), "its last axis is not of real and imaginary parts")
    signals = x.move(axis, -1)
    spectra = _transform(signals.reshape(-1, *signals.shape[-2:]), sign, count)
    return spectra.reshape(*signals.shape[:-2], 2, count).move(-1, axis)


def _fitted(x: Array, axis: int, length: int) -> Array:
    return x.pad({axis: (0, length - x.shape[axis])})


@spells_out("DFT")
def multiply_by_roots(
    node: ir.Node, x: Array, given: Array | None = None, along: Array | None = None
) -> Array:
    """DFT  →  matrix products"""
    axis = attribute(node, "axis", 1 if x.edit.opset < _AXIS_IS_AN_INPUT else -2)
    axis = (axis if along is None else int(along.fixed("axis").item())) % x.rank
    inverse, onesided, x = attribute(node, "inverse", 0), attribute(node, "onesided", 0), x.wide()
    length = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    length = length if given is None else int(given.fixed("length").item())
    require(length > 0 and axis < x.rank - 1, "it has no samples along its axis")
    half = length // 2 + 1
    if not inverse:
        return _along(_fitted(x, axis, length), axis, -1, half if onesided else length)
    if not onesided:
        return _along(_fitted(x, axis, length), axis, 1, length) / length
    # Each missing frequency mirrors one that is given, and so doubles its real part.
    gains = np.where(2 * np.arange(half) % length == 0, 1, 2) / length
    scaled = _fitted(x, axis, half) * gains.astype(x.dtype).reshape(-1, *[1] * (x.rank - 1 - axis))
    return _along(_fitted(scaled, axis, length), axis, 1, length).part(-1, 0, 1)


@spells_out("STFT")
def transform_frames(
    node: ir.Node, x: Array, step: Array, window: Array | None = None, given: Array | None = None
) -> Array:
    """STFT  →  the DFT of a view of its frames"""
    length = int(given.fixed("frame length").item()) if given else window.size if window else 0
    hop, x = int(step.fixed("frame step").item()), x.wide().reshape(*x.shape[:2], -1)
    require(0 < length <= x.shape[1] and hop > 0, "its frames do not fit its signal")
    frames = windows(x, 1, (x.shape[1] - length) // hop + 1, length, hop)
    if window is not None:
        require(window.shape == (length,), "its window is not as long as its frames")
        frames *= window.cast(x.dtype)
    count = length // 2 + 1 if attribute(node, "onesided", 1) else length
    return _along(frames.move(-1, 2), 2, -1, count)


RULES = (multiply_by_roots, transform_frames)
