"""One op at a time, at a size that it has in some real network, with inputs for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import numpy.typing as npt
import onnx

Draw = Callable[[np.random.Generator], np.ndarray]


def normal(*shape: int, scale: float = 1, dtype: npt.DTypeLike = np.float32) -> Draw:
    return lambda rng: (rng.standard_normal(shape) * scale).astype(dtype)


def even(low: float, high: float, *shape: int, dtype: npt.DTypeLike = np.float32) -> Draw:
    return lambda rng: rng.uniform(low, high, shape).astype(dtype)


def below(limit: int, *shape: int, dtype: npt.DTypeLike = np.int64) -> Draw:
    return even(0, limit, *shape, dtype=dtype)


def exactly(values: npt.ArrayLike, dtype: npt.DTypeLike = np.int64) -> Draw:
    return lambda _: np.array(values, dtype)


def distinct(limit: int, *shape: int) -> Draw:
    return lambda rng: rng.permutation(limit)[: np.prod(shape)].reshape(shape)


def boxes(count: int, size: int, image: Sequence[int] = ()) -> Draw:
    """Two corners in a square of this size, after the number of the `image` if there is one."""

    def draw(rng: np.random.Generator) -> np.ndarray:
        corners = np.sort(rng.uniform(0, size, (count, 2, 2)), axis=1).reshape(count, 4)
        return np.hstack([np.tile(image, (count, 1)), corners]).astype(np.float32)

    return draw


def warp(*sizes: int) -> Draw:
    """A grid that moves each pixel by a few, as an optical flow does."""
    axes = np.meshgrid(*(np.linspace(-1, 1, size) for size in sizes), indexing="ij")
    plain = np.stack(axes[::-1], axis=-1)[None]
    return lambda rng: (plain + rng.normal(0, 0.03, plain.shape)).astype(np.float32)


def maxima(planes: int, size: int) -> Draw:
    """The indices that a 2×2 MaxPool of such square planes might give."""

    def draw(rng: np.random.Generator) -> np.ndarray:
        corners = np.arange(planes * size * size).reshape(1, planes, size, size)[..., ::2, ::2]
        return corners + rng.choice([0, 1, size, size + 1], corners.shape)

    return draw


@dataclass
class Operator:
    """Nodes in ONNX's text syntax. The results that no node reads are the model's."""

    nodes: str
    inputs: dict[str, Draw]
    constants: dict[str, Draw] = field(default_factory=dict)
    opset: int = 21

    def fixing(self, **constants: Draw) -> Self:
        self.constants = constants
        return self

    def feeds(self) -> dict[str, np.ndarray]:
        rng = np.random.default_rng(0)
        return {name: draw(rng) for name, draw in self.inputs.items()}

    def model(self) -> onnx.ModelProto:
        header = f'<ir_version: 10, opset_import: ["": {self.opset}, "com.microsoft": 1]>'
        model = onnx.parser.parse_model(f"{header} operator () => () {{ {self.nodes} }}")
        graph, rng = model.graph, np.random.default_rng(1)
        for name, data in self.feeds().items():
            element = onnx.helper.np_dtype_to_tensor_dtype(data.dtype)
            graph.input.append(onnx.helper.make_tensor_value_info(name, element, data.shape))
        for name, draw in self.constants.items():
            graph.initializer.append(onnx.numpy_helper.from_array(draw(rng), name))
        read = {name for node in graph.node for name in node.input}
        for node in graph.node:
            graph.output.extend(onnx.ValueInfoProto(name=y) for y in node.output if y not in read)
        return model


def op(nodes: str, opset: int = 21, /, **inputs: Draw) -> Operator:
    return Operator(nodes, inputs, opset=opset)


def ms(node: str, **inputs: Draw) -> Operator:
    return op(f"y = com.microsoft.{node}", **inputs)


FEATURES = normal(1, 64, 112, 112)
TOKENS = normal(1, 256, 768)
HEADS = normal(1, 12, 256, 64)
WIDTH = normal(768)
BYTES = below(256, 1, 3, 480, 640, dtype=np.uint8)

LOOKUPS = {
    "Gather": op("y = Gather(w, i)", i=below(30000, 1, 512)).fixing(w=normal(30000, 384)),
    "GatherElements": op(
        "y = GatherElements<axis=1>(x, i)", x=normal(64, 8400), i=below(8400, 64, 1000)
    ),
    "GatherND": op("y = GatherND(x, i)", x=normal(128, 128, 64), i=below(128, 4000, 2)),
    "ScatterElements": op(
        'y = ScatterElements<axis=1, reduction="add">(x, i, u)',
        x=normal(64, 4096),
        i=below(4096, 64, 1000),
        u=normal(64, 1000),
    ),
    "ScatterND": op(
        "y = ScatterND(x, i, u)",
        x=normal(20000, 64),
        i=distinct(20000, 4000, 1),
        u=normal(4000, 64),
    ),
    "OneHot": op("y = OneHot(i, n, v)", i=below(1000, 512)).fixing(
        n=exactly(1000), v=exactly([0, 1], np.float32)
    ),
    "Hardmax": op("y = Hardmax(x)", x=normal(256, 1000)),
    "Trilu": op("y = Trilu(x)", x=normal(4, 512, 512)),
    "ReverseSequence": op(
        "y = ReverseSequence(x, n)", x=normal(200, 8, 256), n=even(100, 200, 8, dtype=np.int64)
    ),
    "TfIdfVectorizer": op(
        f"""y = TfIdfVectorizer<mode="TF", min_gram_length=1, max_gram_length=2, max_skip_count=0,
        ngram_counts=[0, 4000], ngram_indexes={list(range(8000))},
        pool_int64s={[*range(4000), *range(4000), *range(3999, -1, -1)]}>(x)""",
        x=below(5000, 16, 256),
    ),
    "CumSum of rows": op("y = CumSum(x, a)", x=normal(64, 4096)).fixing(a=exactly(1)),
    "CumSum of columns": op("y = CumSum(x, a)", x=normal(1024, 256)).fixing(a=exactly(0)),
    "TopK 50 of 50000": op("y, i = TopK(x, k)", x=normal(1, 50000)).fixing(k=exactly([50])),
    "TopK 300 of 8400": op("y, i = TopK(x, k)", x=normal(1, 8400)).fixing(k=exactly([300])),
    "TopK 20 of 1024": op("y, i = TopK(x, k)", x=normal(1024, 1024)).fixing(k=exactly([20])),
    "TopK of all": op("y, i = TopK(x, k)", x=normal(8, 4096)).fixing(k=exactly([4096])),
}

IMAGES = {
    **{
        f"GridSample {mode}": op(
            f'y = GridSample<mode="{mode}">(x, g)', x=normal(1, 32, 128, 128), g=warp(128, 128)
        )
        for mode in ("nearest", "linear", "cubic")
    },
    "GridSample of RGB": op(
        'y = GridSample<padding_mode="border">(x, g)', x=normal(1, 3, 384, 512), g=warp(384, 512)
    ),
    "GridSample 3-D": op("y = GridSample(x, g)", x=normal(1, 8, 32, 48, 48), g=warp(32, 48, 48)),
    "AffineGrid": op("y = AffineGrid(t, s)", t=normal(4, 2, 3)).fixing(s=exactly([4, 3, 224, 224])),
    "DeformConv": op(
        "y = DeformConv<pads=[1,1,1,1]>(x, w, d)", x=normal(1, 64, 56, 56), d=normal(1, 18, 56, 56)
    ).fixing(w=normal(64, 64, 3, 3)),
    "RoiAlign": op(
        "y = RoiAlign<output_height=7, output_width=7, sampling_ratio=2>(x, r, i)",
        x=normal(1, 256, 50, 50),
        r=boxes(100, 50),
        i=below(1, 100),
    ),
    "MaxRoiPool": op(
        "y = MaxRoiPool<pooled_shape=[7,7]>(x, r)", x=normal(1, 256, 50, 50), r=boxes(100, 50, [0])
    ),
    "Col2Im": op("y = Col2Im<pads=[1,1,1,1]>(x, s, k)", x=normal(1, 32 * 9, 56 * 56)).fixing(
        s=exactly([56, 56]), k=exactly([3, 3])
    ),
    "Col2Im of patches": op(
        "y = Col2Im<strides=[4,4]>(x, s, k)", x=normal(1, 16 * 16, 56 * 56)
    ).fixing(s=exactly([224, 224]), k=exactly([4, 4])),
    "MaxUnpool": op(
        "y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(x, i)",
        x=normal(1, 64, 56, 56),
        i=maxima(64, 112),
    ),
    "LRN": op("y = LRN<size=5>(x)", x=normal(1, 96, 55, 55)),
    "MaxPool with indices": op("y, i = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)", x=FEATURES),
    "MaxPool 3-D": op(
        "y = MaxPool<kernel_shape=[3,3,3], strides=[2,2,2], pads=[1,1,1,1,1,1]>(x)",
        x=normal(1, 32, 16, 56, 56),
    ),
    "AveragePool 3-D": op(
        "y = AveragePool<kernel_shape=[2,2,2], strides=[2,2,2]>(x)", x=normal(1, 32, 16, 56, 56)
    ),
    "AveragePool of 100": op(
        "y = AveragePool<kernel_shape=[100], strides=[50]>(x)", x=normal(1, 128, 3000)
    ),
    "LpPool": op("y = LpPool<kernel_shape=[3,3], strides=[2,2]>(x)", x=FEATURES),
    "Resize cubic": op('y = Resize<mode="cubic">(x, , , s)', x=normal(1, 3, 224, 224)).fixing(
        s=exactly([1, 3, 448, 448])
    ),
    "Resize antialiased": op(
        'y = Resize<mode="linear", antialias=1>(x, , , s)', x=normal(1, 3, 720, 1280)
    ).fixing(s=exactly([1, 3, 224, 224])),
    "Resize of bytes": op('y = Resize<mode="linear">(x, , , s)', x=BYTES).fixing(
        s=exactly([1, 3, 240, 320])
    ),
}

PRODUCTS = {
    "Einsum of heads": op('y = Einsum<equation="bhqd,bhkd->bhqk">(a, b)', a=HEADS, b=HEADS),
    "Einsum by weights": op('y = Einsum<equation="btd,dhk->bhtk">(x, w)', x=TOKENS).fixing(
        w=normal(768, 12, 64)
    ),
    "Conv by an input": op(
        "y = Conv<pads=[1,1,1,1]>(x, w)", x=normal(1, 128, 32, 32), w=normal(128, 128, 3, 3)
    ),
    "Conv 1x1 by an input": op(
        "y = Conv(x, w)", x=normal(1, 512, 14, 14), w=normal(512, 512, 1, 1)
    ),
    "Conv as correlation": op(
        "y = Conv<group=256>(x, w)", x=normal(1, 256, 29, 29), w=normal(256, 1, 5, 5)
    ),
    "ConvTranspose by an input": op(
        "y = ConvTranspose<strides=[2,2]>(x, w)", x=normal(1, 128, 32, 32), w=normal(128, 64, 3, 3)
    ),
    **{
        f"{kind} by inputs": op(
            f"y = {kind}<hidden_size=256>(x, w, r)",
            x=normal(100, 1, 128),
            w=normal(1, gates * 256, 128, scale=0.05),
            r=normal(1, gates * 256, 256, scale=0.05),
        )
        for kind, gates in (("LSTM", 4), ("GRU", 3))
    },
    "ConvInteger": op(
        "y = ConvInteger<pads=[1,1,1,1]>(x, w, z)",
        x=below(256, 1, 64, 56, 56, dtype=np.uint8),
        z=exactly(128, np.uint8),
    ).fixing(w=below(128, 64, 64, 3, 3, dtype=np.uint8)),
    "MatMulInteger": op(
        "y = MatMulInteger(x, w, z)",
        x=below(256, 256, 768, dtype=np.uint8),
        z=exactly(128, np.uint8),
    ).fixing(w=even(-64, 64, 768, 768, dtype=np.int8)),
    "MatMul of float64": op("y = MatMul(x, w)", x=normal(256, 512, dtype=np.float64)).fixing(
        w=normal(512, 512, dtype=np.float64)
    ),
    "Det": op("y = Det(x)", x=normal(256, 16, 16, scale=0.4)),
    "DFT of 1024": op("y = DFT(x)", x=normal(64, 1024, 2)),
    "DFT of a prime": op("y = DFT(x)", x=normal(64, 251, 2)),
    "STFT": op("y = STFT(x, hop, w)", x=normal(1, 160000, 1)).fixing(
        hop=exactly(160), w=exactly(np.hanning(400), np.float32)
    ),
    "STFT of 2048": op("y = STFT(x, hop, w)", x=normal(1, 220500, 1)).fixing(
        hop=exactly(512), w=exactly(np.hanning(2048), np.float32)
    ),
}

TRANSFORMERS = {
    "Attention": op("y = Attention(q, k, v)", 23, q=HEADS, k=HEADS, v=HEADS),
    "Attention, causal": op("y = Attention<is_causal=1>(q, k, v)", 23, q=HEADS, k=HEADS, v=HEADS),
    "Attention of one token": op(
        "y = Attention(q, k, v)",
        23,
        q=normal(1, 16, 1, 64),
        k=normal(1, 4, 1024, 64),
        v=normal(1, 4, 1024, 64),
    ),
    "RotaryEmbedding": op(
        "y = RotaryEmbedding(x, c, s, i)", 23, x=HEADS, i=below(2048, 1, 256)
    ).fixing(c=normal(2048, 32), s=normal(2048, 32)),
    "com.microsoft.Attention": ms("Attention<num_heads=12>(x, w, b)", x=TOKENS).fixing(
        w=normal(768, 3 * 768, scale=0.03), b=normal(3 * 768)
    ),
    "MultiHeadAttention": ms(
        "MultiHeadAttention<num_heads=12>(q, k, v)", q=TOKENS, k=TOKENS, v=TOKENS
    ),
    "SkipLayerNormalization": ms("SkipLayerNormalization(x, s, g, b)", x=TOKENS, s=TOKENS).fixing(
        g=WIDTH, b=WIDTH
    ),
    "BiasGelu": ms("BiasGelu(x, b)", x=TOKENS).fixing(b=WIDTH),
    "FastGelu": ms("FastGelu(x, b)", x=TOKENS).fixing(b=WIDTH),
}

FUNCTIONS = {
    **{
        name: op(f"y = {name}(x)", x=even(-0.99, 0.99, 256, 1024))
        for name in ("Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Atanh")
    },
    "Acosh": op("y = Acosh(x)", x=even(1, 9, 256, 1024)),
    "Mod of floats": op("y = Mod<fmod=1>(x, d)", x=normal(256, 1024, scale=50)).fixing(
        d=exactly(6.28, np.float32)
    ),
    "Div of integers": op(
        "y = Div(x, d)", x=below(10**6, 256, 1024), d=even(1, 99, 256, 1024, dtype=np.int64)
    ),
    "BitwiseAnd": op("y = BitwiseAnd(x, m)", x=BYTES, m=BYTES),
    "BitShift": op('y = BitShift<direction="RIGHT">(x, n)', x=BYTES).fixing(n=exactly(4, np.uint8)),
    **{
        f"{name} of float64": op(f"y = {name}(x)", x=even(0.1, 4, 256, 1024, dtype=np.float64))
        for name in ("Exp", "Log", "Tanh", "Sigmoid", "Sin", "Softmax")
    },
    # No two engines draw the same numbers, so each is asked what holds for all of them.
    **{
        name: op(f"r = {name}Like(x) y = Less(r, top)", x=TOKENS).fixing(
            top=exactly(99, np.float32)
        )
        for name in ("RandomUniform", "RandomNormal")
    },
    "Multinomial": op("r = Multinomial<dtype=7>(x) y = Less(r, top)", x=normal(1, 32000)).fixing(
        top=exactly(32000)
    ),
}

OPERATORS = LOOKUPS | IMAGES | PRODUCTS | TRANSFORMERS | FUNCTIONS
