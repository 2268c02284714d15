"""Calls of the operators that index, sort, sample or work on bits, as in `lift_cases`."""

import numpy as np
from hosts.lift_cases import (
    CUBE,
    DIVISORS,
    GAMMA,
    INTS,
    LINE,
    POSITIVE,
    ROWS,
    SPECIAL,
    SQUARE,
    TIES,
    TRUTHS,
    X,
    both,
    i32,
    relax,
    relay,
)

from support import weights as w

UNIT = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)
EXTREMES = i32([-(2**31), 2**31 - 1, -7, 0], [-1, 6, -6, 10])
BYTES = INTS.astype(np.uint8)
FUNCTIONS = [
    *(both(op, UNIT) for op in ("asin", "acos")),
    *(both(op, ROWS * 9) for op in ("atan", "sinh", "cosh", "asinh", "trunc")),
    both("acosh", POSITIVE + 1),
    both("atanh", UNIT * 0.99),
    *(relay(op, POSITIVE) for op in ("log2", "log10")),
    both("isinf", SPECIAL),
    *(relax(op, UNIT * 30) for op in ("nn.selu", "nn.softplus")),
    relax("nn.softplus", ROWS, threshold=1.0).left(),
    *(both(op, ROWS * 9, GAMMA) for op in ("floor_divide", "floor_mod", "mod")),
    *(both(op, EXTREMES, DIVISORS) for op in ("floor_divide", "mod")),
    both("floor_divide", BYTES, np.uint8([3, 200, 1, 7])),
    *(relay(op, EXTREMES, DIVISORS) for op in ("trunc_divide", "trunc_mod")),
    relay("trunc_divide", ROWS * 9, GAMMA),
    *(both(f"bitwise_{op}", INTS, DIVISORS) for op in ("and", "or", "xor")),
    both("bitwise_xor", TRUTHS, TRUTHS[1]),
    *(both("bitwise_not", x) for x in (INTS, TRUTHS)),
    *(both(f"{side}_shift", EXTREMES, i32(31, 1, 2, 0)) for side in ("left", "right")),
    both("right_shift", BYTES, np.uint8([7, 1, 2, 0])),
    relay("all", TRUTHS, axis=0),
    relay("any", TRUTHS, axis=0, exclude=True, keepdims=True),
    relay("logsumexp", LINE * 50, axis=1),
    both("std", LINE, axis=[0, -1]),
    relay("nn.l2_normalize", LINE, 4.0, axis=[1]),
    relay("nn.l2_normalize", LINE, 1e-6, axis=[1, 2]),
    relay("nn.lrn", X, size=3, axis=3, alpha=0.3),
    both("nn.avg_pool1d", LINE, pool_size=2, dilation=2),
    both("nn.avg_pool2d", X, (3, 2), (2, 2), dilation=(2, 3), padding=(1, 1, 2, 0)),
    both("nn.avg_pool1d", LINE, 3, 3, dilation=2, padding=(1, 0), ceil_mode=True),
    both("nn.avg_pool1d", LINE, 3, dilation=2, padding=(1, 2), count_include_pad=True),
]

POINTS = np.int64([[1, 3], [0, 0], [1, 3]])
COLUMNS = i32([3, 0], [1, 1], [2, -1])
CLASSES = i32([0, 3, -1], [4, -4, 2])
ONE, NOUGHT = np.array(2.5, np.float32), np.array(-1, np.float32)
WAYS = ("update", "add", "mul", "min", "max")
LOOKUPS = [
    relay("gather", ROWS, -1, np.abs(COLUMNS)),
    relax("gather_elements", ROWS, np.abs(COLUMNS), -1),
    relax("gather_elements", LINE, np.abs(COLUMNS)[None], 1),
    relay("gather_nd", LINE, POINTS.T.astype(np.int32)),
    relay("gather_nd", LINE, np.int64([[[3, 0, 1], [2, 2, 0]]]), batch_dims=1),
    relax("gather_nd", LINE, POINTS),
    relax("gather_nd", LINE, np.int64([[3, 6], [0, 1]]), batch_dims=1),
    *(both("scatter_elements", ROWS, COLUMNS, w(3, 2), 1, way) for way in WAYS),
    both("scatter_elements", ROWS, COLUMNS[:2], w(2, 2), 1, "add"),
    both("scatter_elements", LINE, np.ones((2, 2, 3), np.int64), w(2, 2, 3), 2).left(),
    relay("scatter_elements", ROWS, COLUMNS, w(3, 2), 1, "mean").left(),
    *(relay("scatter_nd", LINE, POINTS.T.copy(), w(3, 7), way) for way in WAYS),
    *(relax("scatter_nd", LINE, POINTS, w(3, 7), way) for way in WAYS),
    relay("adv_index", [LINE, i32([1], [0]), i32(3, 0, 2)]),
    relay("adv_index", [LINE, i32([1, 0, 1])]),
    relax("index_tensor", LINE, [i32([1], [0]), i32(3, 0, 2)]),
    relax("index_tensor", LINE, [i32([1, 0, 1])]),
    *(relay("one_hot", CLASSES, ONE, NOUGHT, 4, axis, "float32") for axis in (-1, 1)),
    relay("one_hot", CLASSES, ONE, NOUGHT, 4, 0, "int32"),
    relax("one_hot", CLASSES, 2.5, -1.0, 4),
    relax("one_hot", CLASSES, 1, 0, 4, axis=1),
    both("reverse_sequence", LINE, i32(3, 99)),
    both("reverse_sequence", LINE, i32(0, -2, 5, 7), seq_axis=-1, batch_axis=1),
    both("reverse|flip", LINE, -2),
    relay("slice_like", LINE, w(1, 2, 3), axes=[1, 2]),
    relay("trilu", LINE, 2),
    relay("trilu", INTS, -1, upper=False),
    relax("triu", LINE, 2),
    relax("tril", INTS, -1),
    relay("nn.mirror_pad", ROWS, [(3, 0), (1, 2)]),
    relay("nn.mirror_pad", ROWS, [(2, 0), (1, 2)], "REFLECT"),
    relay("nn.mirror_pad", ROWS, [(3, 0), (1, 2)], "REFLECT").left(),
]

LONG_TIES = np.round(w(2, 40) * 2)
SEQUENCES = [
    both("cumsum", LINE, axis=-2),
    both("cumsum", INTS, axis=1, exclusive=True),
    both("cumsum", ROWS * 3, dtype="int64"),
    both("cumsum", TRUTHS, axis=1, dtype="int32"),
    both("cumsum", BYTES, axis=1).left(),
    both("cumprod", ROWS, axis=1, exclusive=False).left(),
    both("topk", LONG_TIES, 25),
    both("topk", TIES, 1, axis=0, ret_type="indices", dtype="int64"),
    both("topk", INTS, 2, ret_type="values"),
    relay("topk", LONG_TIES, 0, is_ascend=True, dtype="int64"),
    relax("topk", LONG_TIES, 9, largest=False, dtype="int64"),
    both("sort", LINE, axis=1),
    both("argsort", LONG_TIES),
    relay("argsort", LONG_TIES, is_ascend=False, dtype="float32"),
    relax("argsort", LONG_TIES, descending=True, dtype="int64"),
    relay("dft", LINE, w(2, 4, 7, seed=1)),
    relay("dft", GAMMA, w(4, seed=1), inverse=True),
    relay("stft", w(2, 20), 6, 3, 6, w(6), normalized=True),
    relay("stft", w(2, 20), 8, onesided=False),
    relay("stft", w(2, 20), 8, 2, 4, GAMMA).left(),
    both("einsum", [LINE, w(2, 7, 3)], "bij,bjk->bki"),
    both("einsum", [LINE, w(7, 3)], "...j, jk"),
    both("einsum", [SQUARE], "biij->bj"),
    both("einsum", [INTS, INTS[0], INTS[:, 0].copy()], "ij,j,i->j"),
    both("einsum", [ROWS, w(1, 4)], "ij,ij->i").left(),
    relax("outer", GAMMA, w(3)),
]

# Quarters fall on ties and edges, with corners aligned or not. Some lie several images away.
GRID = np.concatenate([np.round(w(2, 2, 6, 9) * 4) / 4, w(2, 2, 3, 9) * 3], axis=2)
IMAGES = w(2, 2, 5, 8)
BOXES = np.float32(
    [
        [0, 0, 0, 14, 8],
        [1, 1.3, 2.2, 9.7, 7.1],
        [1, -5, -3, 3, 1],
        [0, 11, 7, 19, 13],
        [0, 3, 3, 3.5, 3],
        [1, 7, 5, 2, 1],
    ]
)


def grid_sample(method, padding, corners):
    options = {"method": method, "padding_mode": padding, "align_corners": corners}
    return both("image.grid_sample", IMAGES, GRID, **options)


SAMPLING = [
    grid_sample("nearest", "zeros", False),
    grid_sample("nearest", "border", True),
    grid_sample("nearest", "reflection", False).left(),
    grid_sample("bilinear", "zeros", True),
    grid_sample("bilinear", "reflection", False),
    grid_sample("bicubic", "border", False),
    both("image.grid_sample", CUBE, GRID.reshape(1, 3, 2, 6, 9), "nearest", "NCDHW"),
    both("image.affine_grid", w(2, 2, 3), (3, 5)),
    relax("image.affine_grid", w(2, 3, 4), (3, 2, 5), align_corners=False),
    both("vision.roi_align", IMAGES, BOXES, (2, 3), 0.5),
    both("vision.roi_align", w(2, 5, 8, 2), BOXES, (2, 3), 0.7, 2, layout="NHWC"),
    both("vision.roi_align", IMAGES, BOXES, (2, 3), 0.5, mode="max").left(),
    relax("vision.roi_align", IMAGES, BOXES, (2, 3), 0.5, 2, aligned=True),
    relax("vision.roi_align", IMAGES, BOXES, (2, 3), 0.5, aligned=True).left(),
    both("vision.roi_pool", IMAGES, BOXES, (2, 3), 0.5).left("relay"),
]

GROUPS = {
    "functions": FUNCTIONS,
    "lookups": LOOKUPS,
    "sequences": SEQUENCES,
    "sampling": SAMPLING,
}
