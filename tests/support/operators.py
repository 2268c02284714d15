"""One small random model for each family of ops, with random attributes, opsets and types."""

import math
import random

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir

from support import reference
from tvm_ext.formats import onnx_file
from tvm_ext.formats.onnx_normalize import normalize

FLOATS = (np.float32, np.float32, np.float16, ml_dtypes.bfloat16, np.float64)
INTEGERS = (np.int8, np.uint8, np.int32, np.int64)
FAMILIES = {}


def family(function):
    FAMILIES[function.__name__] = function
    return function


class Case:
    """Collects a model. ONNX Runtime runs few ops in every float type, so it gets float32."""

    def __init__(self, seed, real=None):
        self.rng, self.data = random.Random(seed), np.random.default_rng(seed)
        drawn = self.pick(*FLOATS)
        self.real = real or drawn
        self.opset, self.tolerance = 22, 2e-5
        self.nodes, self.feeds, self.constants, self.retyped = [], {}, {}, set()

    def pick(self, *choices):
        return self.rng.choice(choices)

    def flag(self):
        return self.pick(0, 1)

    def sizes(self, rank, most=7):
        return [self.pick(1, 2, 3, self.rng.randint(1, most), most) for _ in range(rank)]

    def shape(self, least=1):
        """A few short axes, and one that is longer than a vector."""
        shape = self.sizes(self.rng.randint(least, 4), 5)
        shape[self.rng.randrange(len(shape))] = self.pick(4, 17, 37, 70)
        return shape

    def axis(self, shape):
        return self.rng.randrange(-len(shape), len(shape))

    def given(self, data, fixed=False):
        name = f"x{len(self.feeds) + len(self.constants)}"
        (self.constants if fixed else self.feeds)[name] = np.asarray(data)
        return name

    def ints(self, values):
        return self.given(np.array(values, np.int64), fixed=True)

    def reals(self, data, fixed=False):
        """Values that the case's float type holds exactly."""
        name = self.given(np.asarray(data).astype(self.real).astype(np.float32), fixed)
        self.retyped.add(name)
        return name

    def floats(self, *shape, scale=1.0, shift=0.0, fixed=False):
        return self.reals(self.data.standard_normal(shape) * scale + shift, fixed)

    def whole(self, dtype, *shape, low=-100, high=100, fixed=False):
        low = max(low, np.iinfo(dtype).min)
        return self.given(self.data.integers(low, high, shape).astype(dtype), fixed)

    def numbers(self, dtype, *shape):
        return self.floats(*shape, scale=3) if dtype is None else self.whole(dtype, *shape)

    def indices(self, size, *shape, dtype=np.int64):
        return self.whole(dtype, *shape, low=-size, high=size, fixed=self.rng.random() < 0.2)

    def op(self, op_type, *inputs, outputs=1, **attributes):
        names = [f"y{len(self.nodes)}_{number}" for number in range(outputs)]
        self.nodes.append(onnx.helper.make_node(op_type, inputs, names, **attributes))
        return names[0]

    def built(self, real):
        """The model and its inputs, in this float type."""

        def typed(arrays):
            return {k: x.astype(real) if k in self.retyped else x for k, x in arrays.items()}

        feeds, helper = typed(self.feeds), onnx.helper
        read = {name for node in self.nodes for name in node.input}
        graph = helper.make_graph(
            self.nodes,
            "case",
            [helper.make_tensor_value_info(k, _code(x.dtype), x.shape) for k, x in feeds.items()],
            [onnx.ValueInfoProto(name=y) for n in self.nodes for y in n.output if y not in read],
            [
                helper.make_tensor(name, _code(x.dtype), x.shape, x.tobytes(), raw=True)
                for name, x in typed(self.constants).items()
            ],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds

    def model(self):
        return self.built(self.real)

    def assert_right(self, outputs):
        expected = reference(*self.built(np.float32))
        assert len(outputs) == len(expected)
        for got, want in zip(outputs, expected):
            assert got.shape == want.shape
            if want.dtype != np.float32:
                assert got.dtype == want.dtype
                steps = np.abs(got.astype(float) - want.astype(float))
                assert steps.max(initial=0) <= int(self.tolerance), (got, want)
                continue
            assert got.dtype == self.real or not self.retyped
            share = max(self.tolerance, 2 * float(ml_dtypes.finfo(got.dtype).eps))
            with np.errstate(over="ignore"):
                want = want.astype(got.dtype).astype(float)
            largest = np.abs(want[np.isfinite(want)]).max(initial=1e-3)
            np.testing.assert_allclose(got.astype(float), want, rtol=0, atol=share * largest)


def _code(dtype):
    if dtype == ml_dtypes.bfloat16:
        return onnx.TensorProto.BFLOAT16
    return onnx.helper.np_dtype_to_tensor_dtype(dtype)


def case_of(name, seed, real=None):
    case = Case(seed, real)
    FAMILIES[name](case)
    return case


def side_by_side(cases):
    """One model that holds them all, and its inputs. Each is brought to one opset."""
    graphs, feeds = [], {}
    for number, case in enumerate(cases):
        model, own = case.model()
        model = ir.to_proto(normalize(onnx_file.load(model)))
        if model.opset_import[0].version < 22:
            model = onnx.version_converter.convert_version(model, 22)
        graphs.append(onnx.compose.add_prefix_graph(model.graph, f"case{number}_"))
        feeds |= {f"case{number}_{name}": x for name, x in own.items()}
    whole = onnx.GraphProto(name="cases")
    for graph in graphs:
        whole.MergeFrom(graph)
    opsets = [onnx.helper.make_opsetid("", 22)]
    return onnx.helper.make_model(whole, opset_imports=opsets, ir_version=10), feeds


def assert_all_right(cases, outputs):
    remaining = iter(outputs)
    for case in cases:
        case.assert_right([next(remaining) for _ in case.model()[0].graph.output])


@family
def functions(c):
    x = c.floats(*c.shape(), scale=c.pick(0.01, 0.5, 3))
    for op_type in c.rng.sample(["Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh"], 3):
        c.op(op_type, x)
    c.op(c.pick("Acosh", "Atanh", "Exp", "Log", "Erf", "Sigmoid", "Softplus", "Gelu", "Sin"), x)
    c.op("Mod", x, c.floats(1, shift=3), fmod=1)
    c.op("IsInf", c.op("Div", x, c.reals([0])), detect_negative=c.flag(), detect_positive=c.flag())


@family
def bits(c):
    dtype, shape = c.pick(np.uint8, np.uint32, np.uint64), c.shape()
    x, y = (c.whole(dtype, *shape, high=250) for _ in range(2))
    c.op(c.pick("BitwiseAnd", "BitwiseOr", "BitwiseXor"), x, c.op("BitwiseNot", y))
    c.op("BitShift", x, c.whole(dtype, shape[-1], high=8), direction=c.pick("LEFT", "RIGHT"))


@family
def integer_arithmetic(c):
    dtype, shape = c.pick(np.int32, np.int64), c.shape(2)
    x, divisor = c.whole(dtype, *shape), c.whole(dtype, shape[-1], low=1, high=9)
    c.op(c.pick("Div", "Mod"), x, c.op("Neg", divisor) if c.flag() else divisor)
    c.op("Pow", x, c.whole(dtype, 1, low=0, high=4))
    c.op(c.pick("ReduceMean", "ReduceL1", "ReduceL2"), x, c.ints([c.axis(shape)]))
    c.op("MatMul", x, c.whole(dtype, shape[-1], c.pick(1, 19), fixed=c.flag()))
    c.op(c.pick("ReduceMax", "ReduceMin"), c.op("Less", x, divisor), c.ints([c.axis(shape)]))


@family
def gather(c):
    shape, dtype = c.shape(), c.pick(np.int32, np.int64)
    x, axis = c.numbers(c.pick(None, None, *INTEGERS), *shape), c.axis(shape)
    c.op("Gather", x, c.indices(shape[axis], *c.sizes(c.pick(0, 1, 2)), dtype=dtype), axis=axis)
    picked = [c.pick(size, c.rng.randint(1, size)) for size in shape]
    picked[axis] = c.pick(1, 20)
    c.op("GatherElements", x, c.indices(shape[axis], *picked, dtype=dtype), axis=axis)


def _coordinates(c, sizes, *shape):
    rows = np.stack([c.data.integers(-size, size, shape) for size in sizes], -1)
    return c.given(rows, fixed=c.rng.random() < 0.2)


@family
def gather_nd(c):
    shape = c.shape()
    first = c.rng.randrange(len(shape))
    sizes = shape[first : c.rng.randint(first + 1, len(shape))]
    indices = _coordinates(c, sizes, *shape[:first], *c.sizes(c.pick(0, 1, 2), 20))
    c.opset = c.pick(13, 18)
    c.op("GatherND", c.numbers(c.pick(None, *INTEGERS), *shape), indices, batch_dims=first)


def _scattered_type(c):
    c.opset, reduction = c.pick((11, None), (16, "add"), (16, "mul"), (18, "max"), (18, "min"))
    return c.pick(None, None, np.int32, np.int64), reduction


@family
def scatter_elements(c):
    shape, (dtype, reduction) = c.shape(), _scattered_type(c)
    axis, picked = c.axis(shape), [c.pick(size, c.rng.randint(1, size)) for size in shape]
    picked[axis] = min(picked[axis], 6)
    operands = c.indices(shape[axis], *picked), c.numbers(dtype, *picked)
    c.op("ScatterElements", c.numbers(dtype, *shape), *operands, axis=axis, reduction=reduction)


@family
def scatter_nd(c):
    shape, (dtype, reduction) = c.shape(), _scattered_type(c)
    depth, count = c.rng.randint(1, len(shape)), c.sizes(c.pick(1, 2), 3)
    operands = _coordinates(c, shape[:depth], *count), c.numbers(dtype, *count, *shape[depth:])
    c.op("ScatterND", c.numbers(dtype, *shape), *operands, reduction=reduction)


@family
def masks(c):
    shape, depth = c.shape(2), c.pick(1, 3, 20)
    classes = c.whole(np.int64, *shape[:2], low=-depth - 2, high=depth + 2)
    c.op("OneHot", classes, c.ints(depth), c.floats(2, fixed=c.flag()), axis=c.pick(-1, 0, 1, -3))
    x = c.floats(*shape)
    offset = [c.given(np.int64(c.pick(-99, -2, 0, 1, 99)), fixed=c.flag())][: c.flag()]
    c.op("Trilu", x, *offset, upper=c.flag())
    c.op("Hardmax", c.op("Round", x), axis=c.axis(shape))
    c.op("Add", x, c.op("EyeLike", c.floats(*shape[-2:]), k=c.pick(-1, 0, 2)))


@family
def running(c):
    shape = c.shape(2)
    x, time = c.numbers(c.pick(None, None, np.int32, np.int64), *shape), c.flag()
    c.op("CumSum", x, c.ints(c.axis(shape)), exclusive=c.flag(), reverse=c.flag())
    lengths = c.whole(np.int64, shape[1 - time], low=1, high=shape[time] + 1)
    c.op("ReverseSequence", x, lengths, time_axis=time, batch_axis=1 - time)


@family
def top_k(c):
    shape, dtype = c.shape(), c.pick(None, None, np.int32, np.int64)
    axis = c.pick(c.axis(shape), int(np.argmax(shape)))
    shape[axis] *= c.pick(1, 4)
    x = c.op("Round", c.floats(*shape, scale=9)) if dtype is None else c.whole(dtype, *shape)
    count = c.pick(1, shape[axis], c.rng.randint(1, shape[axis]))
    c.op("TopK", x, c.ints([count]), outputs=2, axis=axis, largest=c.flag())


@family
def determinant(c):
    size = c.pick(1, 2, 3, 4, 7, 19)
    c.tolerance = 1e-3
    c.op("Det", c.floats(*c.sizes(c.pick(0, 1, 2), 3), size, size, scale=size**-0.25))


@family
def einsum(c):
    equation = c.pick(
        *("ij,jk->ik", "bij,bjk", "bhqd,bhkd->bhqk", "...ij,...jk->...ik", "ii->i", "bii", "ij->"),
        *("i,j->ij", "bi,bi->b", "ij,jk,kl->li", "nchw,kc->nkhw", "iji,jk->ki", "ij,kj,ij->k"),
    )
    sizes = {letter: c.pick(1, 2, 3, 5, 17) for letter in sorted(set(equation))}
    terms = equation.partition("->")[0].replace("...", ".").split(",")
    operands = [
        c.floats(*(sizes[each] for each in term), fixed=number > 0 and c.flag())
        for number, term in enumerate(terms)
    ]
    c.tolerance = 1e-4
    c.op("Einsum", *operands, equation=equation)


def _window(c, rank, sizes, most=3):
    kernel = [c.rng.randint(1, most) for _ in range(rank)]
    dilations = [c.pick(1, 1, 2) if (k - 1) * 2 < n else 1 for k, n in zip(kernel, sizes)]
    kernel = [min(k, n) for k, n in zip(kernel, sizes)]
    pads = [c.rng.randrange((k + 1) // 2) for k in kernel * 2]
    strides = [c.pick(1, 2, 3) for _ in kernel]
    return {"kernel_shape": kernel, "strides": strides, "pads": pads, "dilations": dilations}


def _counts(sizes, window):
    rank, pads = len(sizes), window["pads"]
    reach = (np.array(window["kernel_shape"]) - 1) * window["dilations"] + 1
    return ((np.add(sizes, pads[:rank]) + pads[rank:] - reach) // window["strides"] + 1).tolist()


@family
def pools(c):
    rank, c.opset = c.pick(1, 2, 3), 19
    c.real = np.float16 if c.real is ml_dtypes.bfloat16 else c.real  # That needs opset 22.
    sizes = [*c.sizes(rank - 1), c.pick(9, 50)]
    x = c.op("Round", c.floats(*c.sizes(2, 3), *sizes, scale=3))
    window = _window(c, rank, sizes, most=c.pick(3, 3, 45)) | {"ceil_mode": c.flag()}
    c.op("MaxPool", x, outputs=c.pick(1, 2, 2), **window, storage_order=c.flag())
    c.op("AveragePool", x, **window | {"ceil_mode": 0}, count_include_pad=c.flag())
    c.op("LpPool", x, **window, p=c.pick(1, 2, 3))
    c.op("GlobalLpPool", x, p=c.pick(2, 3))


@family
def unpooling(c):
    rank = c.pick(1, 2, 3)
    window = {"kernel_shape": [2] * rank, "strides": [2] * rank}
    shape = [*c.sizes(2, 3), *(2 * size for size in c.sizes(rank))]
    pooled = c.op("MaxPool", c.floats(*shape), outputs=2, **window)
    c.op("MaxUnpool", pooled, pooled[:-1] + "1", *[c.ints(shape)][: c.flag()], **window)


@family
def local_response(c):
    settings = {"alpha": c.pick(1e-4, 0.5), "beta": c.pick(0.75, 0.3), "bias": c.pick(1.0, 2.0)}
    c.op(
        "LRN",
        c.floats(c.pick(1, 2), c.pick(1, 6, 20), *c.sizes(2)),
        size=c.pick(1, 3, 5),
        **settings,
    )


@family
def columns_to_image(c):
    rank = c.pick(1, 2, 2, 3)
    sizes = [*c.sizes(rank - 1), c.pick(5, 40)]
    window = _window(c, rank, sizes, most=c.pick(3, 3, 20))
    if rank != 2:
        window["dilations"] = [1] * rank  # ONNX Runtime gets the others wrong.
    blocks, kernel = math.prod(_counts(sizes, window)), window.pop("kernel_shape")
    x = c.floats(c.pick(1, 2), c.pick(1, 3) * math.prod(kernel), blocks)
    c.op("Col2Im", x, c.ints(sizes), c.ints(kernel), **window)


@family
def resize(c):
    mode, shape = c.pick("nearest", "linear", "linear", "cubic"), [*c.sizes(2, 3), 9, c.pick(5, 70)]
    coordinates = c.pick(
        *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"),
        *("asymmetric", "tf_crop_and_resize"),
    )
    crops, antialias = coordinates.startswith("tf"), mode != "nearest" and c.flag()
    dtype = c.pick(None, None, None if mode == "cubic" or crops else np.uint8)
    settings = {
        "mode": mode,
        "coordinate_transformation_mode": coordinates,
        "antialias": int(antialias),
    }
    settings["nearest_mode"] = c.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    settings["exclude_outside"] = int((mode == "cubic" or antialias) and c.flag())
    region, sizes = "", [c.pick(1, 4, 13), c.pick(2, 7, 31, 100)]
    if crops:
        region = c.given(np.array([0.13, -0.217, 0.811, 0.93], np.float32), fixed=c.flag())
        settings["extrapolation_value"] = 5.0
    if c.flag():
        extent = ["", c.ints(sizes)]
        settings["keep_aspect_ratio_policy"] = c.pick("stretch", "stretch", "not_smaller")
    else:
        extent = [c.given(np.array([c.pick(0.6, 1.5), c.pick(0.25, 2)], np.float32), fixed=True)]
    c.tolerance = 2e-5 if dtype is None else 1
    c.op("Resize", c.numbers(dtype, *shape), region, *extent, axes=[2, 3], **settings)


@family
def grid_sample(c):
    rank, batch = c.pick(2, 2, 3), c.pick(1, 2)
    mode = c.pick("nearest", "linear", "cubic" if rank == 2 else "linear")
    if rank == 2 and c.flag():
        c.opset, mode = 16, mode if mode == "nearest" else f"bi{mode}"
    x = c.floats(batch, c.pick(1, 3, 19), *(size + 1 for size in c.sizes(rank)))
    grid = c.floats(batch, *c.sizes(rank), rank, scale=c.pick(0.6, 3))
    padding = c.pick("zeros", "border", "reflection")
    c.op("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=c.flag())


@family
def affine_grid(c):
    rank, batch = c.pick(2, 3), c.pick(1, 3)
    size = c.ints([batch, 3, *(size + 1 for size in c.sizes(rank, 20))])
    c.op("AffineGrid", c.floats(batch, rank, rank + 1), size, align_corners=c.flag())


@family
def deformable(c):
    batch, groups, shifted, sizes = c.pick(1, 2), c.pick(1, 2), c.pick(1, 2), [6, c.pick(5, 19)]
    window = _window(c, 2, sizes)
    taps, counts = math.prod(window["kernel_shape"]), _counts(sizes, window)
    operands = [
        c.floats(batch, 4, *sizes),
        c.floats(6, 4 // groups, *window["kernel_shape"], fixed=c.flag()),
        c.floats(batch, shifted * taps * 2, *counts, scale=2),
        c.floats(6, fixed=c.flag()),
    ]
    operands += [c.floats(batch, shifted * taps, *counts)][: c.flag()]
    c.op("DeformConv", *operands, **window, group=groups, offset_group=shifted)


@family
def boxes(c):
    batch, count, scale = c.pick(1, 3), c.pick(1, 6), c.pick(1.0, 0.25)
    x = c.floats(batch, c.pick(1, 3, 20, 150), c.pick(1, 9), 12)
    corners = c.data.uniform(-4, 10, (count, 2))
    ends = np.hstack([corners, corners + c.data.uniform(0, c.pick(2, 12, 90), (count, 2))]) / scale
    owners, bins = c.data.integers(0, batch, count), c.sizes(2, 4)
    c.opset, settings = c.pick(10, 16), {"mode": c.pick("avg", "avg", "max")}
    if c.opset == 16:
        settings["coordinate_transformation_mode"] = c.pick("half_pixel", "output_half_pixel")
    settings |= {"output_height": bins[0], "output_width": bins[1], "spatial_scale": scale}
    c.tolerance = 1e-4
    c.op("RoiAlign", x, c.reals(ends), c.given(owners), sampling_ratio=c.pick(0, 0, 2), **settings)
    rows = c.reals(np.column_stack([owners, ends]))
    c.op("MaxRoiPool", x, rows, pooled_shape=bins, spatial_scale=scale)


@family
def fourier(c):
    length, parts = c.pick(1, 2, 7, 16, 100, 256, 257, 400, 2 * 263, 4096), c.pick(1, 2)
    shape = [*c.sizes(c.pick(1, 2), 3), parts]
    axis = c.rng.randint(1, len(shape) - 1)
    shape.insert(axis, c.pick(length, length, length + 3, max(length - 2, 1)))
    inverse, c.opset = c.flag(), c.pick(17, 20)
    settings = {"inverse": inverse, "onesided": int(parts == 1 and not inverse and c.flag())}
    x, c.tolerance = c.floats(*shape), 2e-3  # ONNX Runtime's own error
    if c.opset == 17:
        c.op("DFT", x, c.ints(length), axis=axis, **settings)
    else:
        c.op("DFT", x, c.ints(length), c.ints(axis - len(shape) * c.flag()), **settings)


@family
def short_time_fourier(c):
    length, hop = c.pick(8, 25, 400, 512), c.pick(3, 16, 160)
    x = c.floats(c.pick(1, 2), length + hop * c.pick(0, 5) + 2, 1)
    window = c.floats(length, fixed=c.flag()) if c.flag() else ""
    c.tolerance = 5e-4
    c.op("STFT", x, c.ints(hop), window, c.ints(length), onesided=c.flag())


@family
def variable_convolution(c):
    rank, (groups, channels, features) = (
        c.pick(1, 2, 2, 3),
        c.pick((1, 5, 19), (2, 3, 4), (18, 1, 1)),
    )
    sizes = [*c.sizes(rank - 1), c.pick(4, 11)]
    x, window = c.floats(c.pick(1, 2), groups * channels, *sizes), _window(c, rank, sizes)
    kernel, bias = window["kernel_shape"], [c.floats(groups * features, fixed=c.flag())][: c.flag()]
    fixed = c.rng.random() < 0.25
    weights = c.floats(groups * features, channels, *kernel, fixed=fixed)
    c.op("Relu", c.op("Conv", x, weights, *bias, group=groups, **window))
    weights = c.floats(groups * channels, features, *kernel, fixed=fixed)
    c.op("ConvTranspose", x, weights, *bias, group=groups, **window)


@family
def variable_recurrence(c):
    op_type, gates = c.pick(("LSTM", 4), ("GRU", 3), ("RNN", 1))
    steps, batch, features, hidden = c.pick(1, 6), c.pick(1, 3), c.pick(2, 21), c.pick(3, 32)
    direction = c.pick("forward", "reverse", "bidirectional")
    sides = 2 if direction == "bidirectional" else 1

    def parameter(*shape):
        return c.floats(sides, *shape, scale=0.3, fixed=c.rng.random() < 0.3)

    operands = [c.floats(steps, batch, features)]
    operands += [parameter(gates * hidden, features), parameter(gates * hidden, hidden)]
    operands.append(parameter(2 * gates * hidden) if c.flag() else "")
    operands.append(c.whole(np.int32, batch, low=1, high=steps + 1) if c.flag() else "")
    operands.append(parameter(batch, hidden))
    settings = {"hidden_size": hidden, "direction": direction}
    if op_type == "LSTM":
        operands += [parameter(batch, hidden), *[parameter(3 * hidden)][: c.flag()]]
    elif op_type == "GRU":
        settings["linear_before_reset"] = c.flag()
    c.tolerance = 1e-4
    c.op(op_type, *operands, outputs=2, **settings)


@family
def dense_layers(c):
    rows, depth, columns = c.pick(1, 7, 30), c.pick(3, 40), c.pick(1, 9, 70)
    x, bias = c.floats(rows, depth), c.floats(columns, fixed=c.flag())
    y = c.op("Gemm", x, c.floats(columns, depth, fixed=c.flag()), bias, transB=1, alpha=0.5)
    c.op("MatMul", c.op("Softmax", y), c.floats(2, columns, 5))
    c.op("LayerNormalization", x, c.floats(depth, fixed=True), epsilon=0.1)
    c.op("ArgMin", x, axis=1)


@family
def integer_layers(c):
    dtype, sizes, fixed = c.pick(np.uint8, np.int8), [5, c.pick(4, 9)], c.rng.random() < 0.7

    def zero_points(*shape):
        own = c.whole(np.uint8, high=250, fixed=c.flag())
        return [own, c.whole(dtype, *shape, fixed=fixed)][: c.pick(0, 1, 2)]

    a, b = c.whole(np.uint8, *c.sizes(2), 21), c.whole(dtype, 21, 19, fixed=fixed)
    c.op("MatMulInteger", a, b, *zero_points(*c.pick((), (19,))))
    groups, channels, features = c.pick((1, 5, 19), (1, 32, 32), (2, 3, 4), (18, 1, 1))
    x, window = c.whole(np.uint8, 2, groups * channels, *sizes), _window(c, 2, sizes)
    weights = c.whole(dtype, groups * features, channels, *window["kernel_shape"], fixed=fixed)
    c.op("ConvInteger", x, weights, *zero_points(), group=groups, **window)


@family
def block_quantization(c):
    c.real, c.opset, shape, size = np.float32, 21, c.shape(2), c.pick(2, 4, 16)
    axis, blocks = c.axis(shape), list(shape)
    blocks[axis] = -(-shape[axis] // size)
    scale = c.given(2.0 ** c.data.integers(-5, 0, blocks).astype(np.float32), fixed=c.flag())
    parameters = scale, c.whole(np.int8, *blocks, low=-9, high=9, fixed=c.flag())
    quantized = c.op("QuantizeLinear", c.floats(*shape), *parameters, axis=axis, block_size=size)
    c.op("DequantizeLinear", quantized, *parameters, axis=axis, block_size=size)


@family
def empty_tensors(c):
    rows, columns = c.sizes(2, 20)
    x, nothing = c.floats(rows, columns), c.floats(rows, 0)
    c.op("Concat", c.op("Relu", nothing), x, axis=1)
    c.op(c.pick("ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin"), nothing, c.ints([1]))
    c.op("MatMul", nothing, c.floats(0, 3))
    c.op("Pad", nothing, c.ints([0, 1, 1, 2]), c.floats())
    c.op("Split", x, c.ints([0, rows]), outputs=2)
    c.op("Gather", x, c.whole(np.int64, 0, 2))


@family
def ngrams(c):
    parts = [np.unique(c.data.integers(-2, 4, (c.pick(1, 9), n)), axis=0) for n in (1, 2, 3)]
    parts = [c.data.permutation(part) for part in parts]
    total, shortest = sum(map(len, parts)), c.pick(1, 2)
    c.real = np.float32
    c.op(
        "TfIdfVectorizer",
        c.whole(c.pick(np.int32, np.int64), *c.sizes(c.flag()), c.pick(1, 5, 40), low=-3, high=4),
        pool_int64s=np.concatenate([part.ravel() for part in parts]).tolist(),
        ngram_counts=[0, parts[0].size, parts[0].size + parts[1].size],
        ngram_indexes=c.data.permutation(total).tolist(),
        min_gram_length=shortest,
        max_gram_length=c.rng.randint(shortest, 3),
        max_skip_count=c.pick(0, 1, 5),
        mode=c.pick("TF", "IDF", "TFIDF"),
        weights=c.pick(None, c.data.uniform(0, 2, total).tolist()),
    )
