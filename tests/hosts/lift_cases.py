"""Calls of each lifted operator, with every attribute away from its default somewhere.

The first array of a call is a variable, and the others are constants.
"""

from dataclasses import dataclass, replace

import numpy as np

from support import weights as w


@dataclass(frozen=True)
class Case:
    name: str  # "Relay's|Relax's" where they differ, with "" for a host that cannot build it
    args: tuple
    attributes: dict
    left_by: tuple = ()  # the hosts on which it must not be lifted

    def __str__(self):
        args = [f"{a.dtype}{list(a.shape)}" if isinstance(a, np.ndarray) else a for a in self.args]
        args = ["…" if "array" in str(a) else str(a) for a in args]
        return " ".join([self.name, *args, *(f"{k}={v}" for k, v in self.attributes.items())])

    def left(self, *hosts):
        return replace(self, left_by=hosts or ("relay", "relax"))


def both(name, *args, **attributes):
    return Case(name, args, attributes)


def relay(name, *args, **attributes):
    return Case(f"{name}|", args, attributes)


def relax(name, *args, **attributes):
    return Case(f"|{name}", args, attributes)


def i32(*values):
    return np.array(values, np.int32)


X, LINE, CUBE, ROWS = w(2, 4, 6, 5), w(2, 4, 7), w(1, 4, 4, 4, 4), w(3, 4)
SQUARE = w(1, 4, 4, 4)
POSITIVE, INTS = np.abs(ROWS) + 0.1, (ROWS * 9).astype(np.int32)
TRUTHS, TIES = ROWS > 0, np.float32([[1, 3, 3, 1], [2, 2, 0, 0]])
SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, 1])
GAMMA, BETA, MEAN, VARIANCE = w(4), w(4, seed=1), w(4, seed=2), np.abs(w(4, seed=3))
DIVISORS = i32(3, -3, 2, -5)
FLAGS = [{"epsilon": 0.5}, {"center": False}, {"scale": False}]

POINTWISE = [
    *(both(op, ROWS) for op in ("exp", "erf", "sigmoid", "tanh", "sin", "cos", "tan", "floor")),
    *(both(op, ROWS) for op in ("ceil", "sign", "nn.relu", "negative", "abs")),
    *(both(op, POSITIVE) for op in ("log", "sqrt", "rsqrt")),
    *(relax(op, ROWS) for op in ("square", "nn.silu", "nn.gelu", "nn.gelu_tanh")),
    *(both(op, ROWS, GAMMA) for op in ("add", "subtract", "multiply", "divide", "maximum")),
    *(both(op, INTS, DIVISORS) for op in ("divide", "floor_mod", "minimum")),
    *(both(op, TIES, TIES[0]) for op in ("equal", "not_equal", "less", "less_equal", "greater")),
    both("greater_equal", TIES, TIES[0]),
    *(both(f"logical_{op}", TRUTHS, TRUTHS[1]) for op in ("and", "or", "xor")),
    both("logical_not", TRUTHS),
    both("not_equal", SPECIAL, SPECIAL[::-1].copy()),
    both("not_equal", INTS, INTS[0]),
    both("power", POSITIVE, GAMMA),
    both("isnan", SPECIAL),
    both("isfinite", SPECIAL),
    both("where", TRUTHS, ROWS, GAMMA),
    both("nn.leaky_relu|nn.leakyrelu", ROWS, alpha=1.5),
    both("nn.prelu", SQUARE, GAMMA, axis=1),
    both("nn.prelu", SQUARE, GAMMA, axis=3),
    relay("nn.bias_add", SQUARE, GAMMA, axis=-2),
    both("clip", ROWS, -0.5, 0.25),
    both("clip", ROWS, 0.5, -0.25),
    both("clip", INTS, 4, -3),
    relay("clip", INTS, -2.5, 3.5),
    both("clip", INTS.astype(np.int8), -100, 5),
    relay("clip", INTS.astype(np.uint8), 3, 255),
    both("cast|astype", ROWS * 5, "int32"),
    both("cast|astype", ROWS * TRUTHS, "bool"),
    both("cast|astype", INTS * 50, "int8"),
    relay("cast_like", ROWS * 5, INTS),
    relay("copy", ROWS),
    both("nn.dropout", ROWS, 0.3),
]

MOVEMENT = [
    both("squeeze", w(1, 3, 1), axis=[-1]),
    both("expand_dims", ROWS, axis=-2),
    both("reshape", X, [4, -1, 5]),
    relay("reshape_like", ROWS, w(2, 6)),
    relay("reverse_reshape", X, [-1, 0]),
    both("nn.batch_flatten", X),
    relax("flatten", X),
    both("transpose|permute_dims", SQUARE),
    both("transpose|permute_dims", SQUARE, [0, -1, 1, 2]),
    relay("layout_transform", X, "NCHW", "NHWC"),
    relay("layout_transform", X, "NCHW", "NCHW2c"),
    relay("layout_transform", w(1, 2, 3, 3, 2), "NCHW2c", "NHWC"),
    relax("layout_transform", SQUARE, lambda n, c, h, v: (n, h, v, c)),
    both("broadcast_to", ROWS, [2, 3, 4]),
    relay("broadcast_to_like", GAMMA, ROWS),
    both("zeros_like", ROWS),
    both("ones_like", INTS),
    both("full_like", INTS, np.array(2.7, np.float32)),
    both("full_like", TRUTHS, np.array(0.5, np.float32)).left(),
    relay("shape_of", X),
    both("tile", ROWS, [2, 1, 2]),
    both("tile", ROWS, [2]),
    both("repeat", ROWS, 2, axis=-2),
    both("concatenate|concat", [ROWS, POSITIVE], axis=-1),
    both("stack", [ROWS, POSITIVE], axis=-1),
    both("split", X, 2, axis=-2),
    both("split", X, [1, 3], axis=3),
    relay("strided_slice", X, [1, -1], [2, -9], [1, -2]),
    relay("strided_slice", X, [1, -4], [9, -1], [2, 1], axes=[3, 2]),
    relay("strided_slice", X, [0, 1, 2], [-1, 2, 3], slice_mode="size"),
    relay("strided_slice", w(4, 4), [0], [4, -9], [1, -1]).left(),
    relax("strided_slice", X, [3, 2], [1, -4], [9, -1], [2, 1]),
    relax("strided_slice", X, [-1], [99], [-99], [-2]),
    relax("strided_slice", X, [1], [1], [3], assume_inbound=True),
    *(
        relax("dynamic_strided_slice", ROWS, *np.int64(bounds))
        for bounds in (
            ([0, 1], [2, 9], [1, 2]),
            ([-1, 3], [-9, 0], [-1, -2]),
            ([-1, -9], [-9, -9], [-1, -1]),
            ([2, 3], [0, 2**63 - 1], [-1, -1]),
        )
    ),
    both("scatter_elements", ROWS, i32([3, -4], [1, 2]), w(2, 2), axis=1),
    *(both("take", X, i32(-7, -1, 2, 9), axis=-2, mode=mode) for mode in ("clip", "wrap")),
    both("take", ROWS, i32([2, 0], [1, 1]), axis=0, mode="fast"),
    relay("take", ROWS, i32(11, 40, -1)),
    relay("take", LINE, i32([1], [3]), axis=1, batch_dims=1).left(),
    relay("nn.pad", ROWS, [(1, 0), (2, 3)], 1.5),
    relay("nn.pad", INTS, [(1, 0), (0, 1)], 2.7),
    *(relay("nn.pad", ROWS, [(1, 0), (2, 3)], pad_mode=mode) for mode in ("edge", "reflect")),
    relax("nn.pad", ROWS, [1, 0, 2, 3], pad_value=1.5),
    *(relax("nn.pad", ROWS, [1, 0, 2, 3], mode) for mode in ("replicate", "reflect", "circular")),
    relax("nn.pad", ROWS, [1, 0, 2, 3], "edge"),
    relax("nn.pad", ROWS, [0, 0, 5, 0], "reflect").left(),
    *(relay("nn.depth_to_space", w(1, 8, 2, 3), 2, mode=mode) for mode in ("DCR", "CRD")),
    relay("nn.depth_to_space", SQUARE, 2, layout="NHWC").left(),
    relay("nn.space_to_depth", SQUARE, 2),
]

REDUCTIONS = [
    *(both(op, LINE, axis=[0, -1]) for op in ("sum", "mean", "max", "min", "prod", "variance")),
    both("sum", INTS, keepdims=True),
    relay("max", TRUTHS, axis=0),
    relay("mean", LINE, axis=1, exclude=True, keepdims=True),
    relay("variance", LINE, axis=1, exclude=True),
    relay("variance", LINE, axis=1, unbiased=True).left(),
    relay("mean", LINE, axis=[1, 1], keepdims=True).left(),
    both("argmax", TIES, axis=1, keepdims=True),
    both("argmin", TIES, axis=-1),
    *(relay(op, TIES, axis=1, select_last_index=True) for op in ("argmax", "argmin")),
    relay("argmax", TIES, axis=0, exclude=True),
    both("nn.softmax", LINE, axis=1),
    both("nn.log_softmax", LINE, axis=0),
]

NORMS = [
    *(relay("nn.batch_norm", SQUARE, GAMMA, BETA, MEAN, VARIANCE, **f) for f in FLAGS),
    relay("nn.batch_norm", SQUARE, GAMMA, BETA, MEAN, VARIANCE, axis=-1, center=False),
    *(
        relax("nn.batch_norm", SQUARE, GAMMA, BETA, MEAN, VARIANCE, axis, training=False, **f)
        for axis in (1, 3)
        for f in FLAGS
    ),
    relax("nn.batch_norm", SQUARE, GAMMA, BETA, MEAN, VARIANCE, 1, training=True).left(),
    *(both("nn.layer_norm", SQUARE, GAMMA, BETA, -1, **f) for f in FLAGS),
    relax("nn.layer_norm", SQUARE, w(4, 4), w(4, 4, seed=1), [2, 3]),
    relax("nn.layer_norm", SQUARE, w(4, 4), w(4, 4, seed=1), [3, 2]).left(),
    both("nn.layer_norm", SQUARE, GAMMA, BETA, 1).left(),
    *(relay("nn.instance_norm", SQUARE, GAMMA, BETA, **f) for f in FLAGS),
    *(relax("nn.instance_norm", SQUARE, GAMMA, BETA, 1, [2, 3], **f) for f in FLAGS),
    relay("nn.instance_norm", SQUARE, GAMMA, BETA, axis=3).left(),
    *(relay("nn.group_norm", X, GAMMA, BETA, 2, **f) for f in FLAGS),
    *(relax("nn.group_norm", X, GAMMA, BETA, 2, 1, [2, 3], **f) for f in FLAGS),
    relax("nn.group_norm", X, GAMMA, BETA, 2, 1, [2]).left(),
    relax("nn.rms_norm", SQUARE, GAMMA, -1, epsilon=0.5),
    relax("nn.rms_norm", SQUARE, w(4, 4), [2, 3]),
    relay("nn.lrn", X, size=3, bias=1.5, alpha=0.3, beta=0.6),
    relay("nn.lrn", X, size=2).left(),
]

K1, K2, K3 = w(4, 4, 2), w(4, 4, 2, 2), w(4, 4, 2, 2, 2)
CONVOLUTIONS = [
    both("nn.conv1d", LINE, w(6, 4, 2), strides=2, padding=(1, 2), dilation=2),
    relax("nn.conv1d", LINE, w(6, 2, 2), groups=2),
    relay("nn.conv1d", LINE, w(6, 2, 2), groups=2, channels=6, kernel_size=2),
    relay("nn.conv1d", LINE, K1, groups=2).left(),
    relay("nn.conv1d", w(1, 5, 4), w(4, 4, 4), data_layout="NWC", kernel_layout="OIW"),
    both("nn.conv1d", w(1, 5, 4), w(2, 4, 4), data_layout="NWC", kernel_layout="WIO"),
    both("nn.conv1d", LINE, K1, kernel_layout="IOW"),
    both("nn.conv2d", X, w(6, 2, 3, 2), (2, 1), (1, 0, 2, 1), (1, 2), groups=2),
    both(
        "nn.conv2d", SQUARE, w(2, 2, 4, 4), padding=(1, 0), data_layout="NHWC", kernel_layout="HWIO"
    ),
    relay("nn.conv2d", SQUARE, w(4, 2, 2, 2), groups=4, channels=8, kernel_size=(2, 2)),
    relax("nn.conv2d", SQUARE, K2, kernel_layout="IOHW"),
    relax("nn.conv2d", SQUARE, K2, kernel_layout="OIWH").left(),
    both("nn.conv3d", CUBE, K3, kernel_layout="IODHW"),
    relay("nn.conv2d", SQUARE, w(4, 4, 1, 1), out_layout="NHWC"),
    relay("nn.conv3d", CUBE, w(4, 4, 1, 1, 1), out_layout="NDHWC"),
    both("nn.conv3d", CUBE, K3, (1, 2, 1), (1, 0, 0, 0, 1, 1), (2, 1, 1)),
    both("nn.conv3d", CUBE, w(2, 2, 2, 4, 4), data_layout="NDHWC", kernel_layout="DHWIO"),
    both("nn.conv1d_transpose", LINE, K1, (2,), (1, 0), output_padding=(1,), kernel_layout="IOW"),
    relay("nn.conv1d_transpose", LINE, K1, kernel_layout="OIW"),
    relax("nn.conv1d_transpose", LINE, K1, dilation=2, groups=2),
    both(
        "nn.conv2d_transpose",
        X,
        w(4, 3, 3, 2),
        (2, 2),
        (1, 0, 0, 1),
        output_padding=(1, 0),
    ),
    relax("nn.conv2d_transpose", X, w(4, 3, 3, 2), groups=2),
    relay("nn.conv2d_transpose", X, w(4, 3, 3, 2), groups=2, channels=6, kernel_size=(3, 2)),
    relay("nn.conv2d_transpose", SQUARE, K2, kernel_layout="OIHW"),
    relay("nn.conv2d_transpose", SQUARE, w(2, 2, 4, 4), data_layout="NHWC", kernel_layout="HWOI"),
    relax("nn.conv2d_transpose", SQUARE, K2, dilation=(2, 1)),
    both("nn.conv3d_transpose", CUBE, K3, (2, 1, 1), (1, 0, 0), output_padding=(1, 0, 0)),
    relay("nn.conv3d_transpose", CUBE, K3, kernel_layout="OIDHW"),
    relay("nn.conv3d_transpose", CUBE, K3, data_layout="NDHWC", kernel_layout="OIDHW"),
    relay(
        "nn.conv3d_transpose", CUBE, w(2, 2, 2, 4, 4), data_layout="NDHWC", kernel_layout="DHWOI"
    ),
]

HEADS = [w(1, 3, 2, 4, seed=seed) for seed in range(3)]
PRODUCTS = [
    relay("nn.dense", ROWS, w(4, 4)),
    *(relay("nn.matmul", w(4, 4), w(4, 4, seed=1), **{f"transpose_{x}": True}) for x in "ab"),
    relay("nn.batch_matmul", w(2, 4, 4), w(1, 4, 4)),
    relay("nn.batch_matmul", w(2, 4, 4), w(2, 4, 4, seed=1), transpose_a=True, transpose_b=False),
    relax("matmul", SQUARE, GAMMA),
    relax("matmul", ROWS, SQUARE),
    relax("matmul", ROWS.astype(np.float16), w(4, 4, dtype=np.float16), "float32").left(),
    relax("nn.attention", *HEADS),
    relax("nn.attention", *HEADS, w(1, 2, 3, 3)),
    relax("nn.attention", *HEADS, causal_mask="TopLeft").left(),
]

WINDOW = {"pool_size": (3, 2), "strides": (2, 2), "padding": (1, 0, 1, 1)}
POOLS = [
    both("nn.max_pool1d", LINE, pool_size=2, strides=2, dilation=2, ceil_mode=True),
    both("nn.max_pool2d", X, **WINDOW, ceil_mode=True),
    both("nn.max_pool2d", X, **WINDOW, layout="NHWC"),
    relay("nn.max_pool2d", X, **WINDOW, out_layout="NHWC"),
    both("nn.max_pool3d", CUBE, pool_size=(2, 1, 3), padding=(1, 0, 1), layout="NDHWC"),
    both("nn.avg_pool1d", LINE, pool_size=3, padding=(1, 2), count_include_pad=True),
    both("nn.avg_pool2d", X, **WINDOW, ceil_mode=True),
    both("nn.avg_pool2d", X, **WINDOW, count_include_pad=True),
    both("nn.avg_pool2d", X, **WINDOW, ceil_mode=True, count_include_pad=True).left(),
    both("nn.avg_pool3d", CUBE, pool_size=(2, 1, 3), strides=(1, 2, 2), padding=(1, 0, 1)),
    both("nn.adaptive_avg_pool1d", LINE, [1]),
    both("nn.adaptive_avg_pool2d", X, (2, 3), layout="NHWC"),
    both("nn.adaptive_avg_pool2d", X, (4, 4)).left(),
    both("nn.adaptive_avg_pool3d", CUBE, (2, 1, 4)),
    relay("nn.adaptive_max_pool1d", LINE, [1]),
    relay("nn.adaptive_max_pool2d", X, (3, 1)),
    relay("nn.adaptive_max_pool3d", CUBE, (2, 2, 1)),
    relay("nn.global_max_pool2d", X, layout="NHWC"),
    relay("nn.global_avg_pool2d", X),
]


def resize(size, method, coordinates, **others):
    mode = {"coordinate_transformation_mode": coordinates}
    return both("image.resize2d", SQUARE, size, method=method, **mode, **others)


NEAREST = "nearest_neighbor"
RESIZES = [
    *(resize((7, 3), "linear", mode) for mode in ("half_pixel", "align_corners", "asymmetric")),
    resize((3, 6), "linear", "pytorch_half_pixel", layout="NHWC"),
    resize((8, 12), NEAREST, "asymmetric", rounding_method="floor"),
    resize((8, 12), NEAREST, "asymmetric", rounding_method="round").left(),
    resize((8, 12), NEAREST, "half_pixel", rounding_method="round"),
    resize((8, 12), NEAREST, "pytorch_half_pixel", rounding_method="round_prefer_floor"),
    resize((8, 12), NEAREST, "half_pixel", rounding_method="").left(),
    resize((8, 12), NEAREST, "align_corners", rounding_method="").left(),
    resize((6, 6), NEAREST, "asymmetric", rounding_method="floor").left(),
    resize((8, 8), "cubic", "half_pixel").left(),
    relay("image.resize1d", LINE, (10,)),
    both("image.resize3d", CUBE, (5, 3, 8)),
    relay("nn.upsampling", SQUARE, 2, 3),
    relay("nn.upsampling", SQUARE, 2, 1.5, method="bilinear"),
    relay("nn.upsampling", SQUARE, 2, 2, layout="NHWC", method="bilinear", align_corners=True),
]

SCALE, BYTES = np.array(0.03, np.float32), INTS.astype(np.int8)
QUANTIZATION = [
    relay("qnn.quantize", ROWS * 3, SCALE, np.array(9, np.int32), out_dtype="uint8"),
    relay("qnn.quantize", w(4, 4), VARIANCE / 9, DIVISORS, axis=0),
    relay("qnn.dequantize", BYTES, VARIANCE, DIVISORS, axis=-1),
    relay("qnn.dequantize", INTS, SCALE, np.array(0, np.int32)),
    relay("qnn.dequantize", INTS, SCALE, np.array(5, np.int32)),
    relax("quantize", ROWS * 3, SCALE, np.array(9, np.int8), out_dtype="uint8"),
    relax("quantize", w(4, 4), VARIANCE / 9, DIVISORS.astype(np.int8), axis=0),
    relax("dequantize", BYTES, VARIANCE, DIVISORS.astype(np.int8), axis=-1),
]

GROUPS = {
    "pointwise": POINTWISE,
    "movement": MOVEMENT,
    "reductions": REDUCTIONS,
    "norms": NORMS,
    "convolutions": CONVOLUTIONS,
    "products": PRODUCTS,
    "pools": POOLS,
    "resizes": RESIZES,
    "quantization": QUANTIZATION,
}
