"""The traits of ONNX's ops: one line for each op.

A trait holds in every opset and whatever the operands. An op that is not listed has none, so a
pass that asks for a trait leaves it alone.
"""

from enum import Flag, auto
from functools import cache

import onnx_ir as ir


class Trait(Flag):
    """Something that is true of an op. `A | B` stands for having both."""

    POINTWISE = auto()  # computes each element from the elements at the same place
    BROADCASTS = auto()  # has several operands of data, which broadcast
    COMMUTES = auto()  # gives the same bits with its two operands swapped
    LOGICAL = auto()  # takes or gives truth values or bits
    QUANTIZES = auto()  # converts to or from a quantized type

    MOVES_DATA = auto()  # copies elements, and computes none
    VIEW = auto()  # keeps all elements in their order
    RESHAPES = auto()  # a view in another shape
    MEASURES = auto()  # reads the shape of its input, and not the data
    FILTERS = auto()  # the data set the size of its result, at most a few times theirs
    RANDOM = auto()  # draws random numbers

    REDUCES = auto()  # combines the elements along some axes into one
    SEARCHES = auto()  # gives the index of an extreme along one axis
    SOFTMAX = auto()  # works along one axis, and before opset 13 along all from there on
    NORMALIZES = auto()  # scales by a statistic of its own input
    ALONG_AXIS = auto()  # works along the one axis that it names, and treats the others alike
    FROM_AXIS = auto()  # works along the axis that it names and all after it
    SPANS_IMAGE = auto()  # works along all axes after the batch and the channels

    WINDOW = auto()  # slides a window over the spatial axes
    POOLS = auto()  # a window with no weights
    RESIZES = auto()  # resamples axes to other sizes
    LINEAR = auto()  # a product with weights, plus a bias
    RECURRENT = auto()  # carries a state along a sequence
    BATCH_FIRST = auto()  # takes the first axis for the batch, and keeps its samples apart

    JUMPS = auto()  # is not continuous, though it gives floats
    ROUNDS = auto()  # gives whole numbers only
    STEEP_AT_ZERO = auto()  # has a slope with no bound near zero
    LIFTS_ZERO = auto()  # turns an input of zeros into ordinary numbers


TRAITS: dict[str, Trait] = {
    "Abs": Trait.POINTWISE,
    "Acos": Trait.POINTWISE,
    "Acosh": Trait.POINTWISE,
    "Add": Trait.POINTWISE | Trait.BROADCASTS | Trait.COMMUTES,
    "And": Trait.POINTWISE | Trait.BROADCASTS | Trait.COMMUTES | Trait.LOGICAL,
    "ArgMax": Trait.SEARCHES | Trait.ALONG_AXIS,
    "ArgMin": Trait.SEARCHES | Trait.ALONG_AXIS,
    "Asin": Trait.POINTWISE,
    "Asinh": Trait.POINTWISE,
    "Atan": Trait.POINTWISE,
    "Atanh": Trait.POINTWISE,
    "AveragePool": Trait.WINDOW | Trait.POOLS | Trait.BATCH_FIRST,
    "BatchNormalization": Trait.BATCH_FIRST,
    "Bernoulli": Trait.RANDOM,
    "BitShift": Trait.POINTWISE | Trait.BROADCASTS | Trait.LOGICAL,
    "BitwiseAnd": Trait.POINTWISE | Trait.BROADCASTS | Trait.LOGICAL,
    "BitwiseNot": Trait.POINTWISE | Trait.LOGICAL,
    "BitwiseOr": Trait.POINTWISE | Trait.BROADCASTS | Trait.LOGICAL,
    "BitwiseXor": Trait.POINTWISE | Trait.BROADCASTS | Trait.LOGICAL,
    "Cast": Trait.POINTWISE,
    "Ceil": Trait.POINTWISE | Trait.JUMPS | Trait.ROUNDS,
    "Celu": Trait.POINTWISE,
    "Clip": Trait.POINTWISE,
    "Col2Im": Trait.BATCH_FIRST,
    "Compress": Trait.FILTERS,
    "Concat": Trait.MOVES_DATA | Trait.ALONG_AXIS,
    "Conv": Trait.WINDOW | Trait.LINEAR | Trait.BATCH_FIRST,
    "ConvInteger": Trait.WINDOW | Trait.BATCH_FIRST,
    "ConvTranspose": Trait.WINDOW | Trait.LINEAR | Trait.BATCH_FIRST,
    "Cos": Trait.POINTWISE | Trait.LIFTS_ZERO,
    "Cosh": Trait.POINTWISE,
    "CumSum": Trait.ALONG_AXIS,
    "DeformConv": Trait.BATCH_FIRST,
    "DepthToSpace": Trait.MOVES_DATA | Trait.BATCH_FIRST,
    "DequantizeLinear": Trait.POINTWISE | Trait.QUANTIZES,
    "Div": Trait.POINTWISE | Trait.BROADCASTS,
    "Elu": Trait.POINTWISE,
    "Equal": Trait.POINTWISE | Trait.BROADCASTS | Trait.COMMUTES | Trait.LOGICAL,
    "Erf": Trait.POINTWISE,
    "Exp": Trait.POINTWISE | Trait.LIFTS_ZERO,
    "Expand": Trait.MOVES_DATA,
    "Flatten": Trait.MOVES_DATA | Trait.VIEW | Trait.RESHAPES,
    "Floor": Trait.POINTWISE | Trait.JUMPS | Trait.ROUNDS,
    "Gather": Trait.MOVES_DATA,
    "Gelu": Trait.POINTWISE,
    "Gemm": Trait.LINEAR,
    "GlobalAveragePool": Trait.REDUCES | Trait.SPANS_IMAGE | Trait.BATCH_FIRST,
    "GlobalLpPool": Trait.REDUCES | Trait.SPANS_IMAGE | Trait.BATCH_FIRST,
    "GlobalMaxPool": Trait.REDUCES | Trait.SPANS_IMAGE | Trait.BATCH_FIRST,
    "Greater": Trait.POINTWISE | Trait.BROADCASTS | Trait.LOGICAL,
    "GreaterOrEqual": Trait.POINTWISE | Trait.BROADCASTS | Trait.LOGICAL,
    "GridSample": Trait.BATCH_FIRST,
    "GroupNormalization": Trait.NORMALIZES | Trait.SPANS_IMAGE | Trait.BATCH_FIRST,
    "GRU": Trait.RECURRENT,
    "Hardmax": Trait.SOFTMAX | Trait.ALONG_AXIS | Trait.JUMPS | Trait.ROUNDS,
    "HardSigmoid": Trait.POINTWISE | Trait.LIFTS_ZERO,
    "HardSwish": Trait.POINTWISE,
    "Identity": Trait.POINTWISE | Trait.MOVES_DATA | Trait.VIEW,
    "InstanceNormalization": Trait.NORMALIZES | Trait.SPANS_IMAGE | Trait.BATCH_FIRST,
    "IsInf": Trait.POINTWISE | Trait.LOGICAL,
    "IsNaN": Trait.POINTWISE | Trait.LOGICAL,
    "LayerNormalization": Trait.NORMALIZES | Trait.FROM_AXIS,
    "LeakyRelu": Trait.POINTWISE,
    "Less": Trait.POINTWISE | Trait.BROADCASTS | Trait.LOGICAL,
    "LessOrEqual": Trait.POINTWISE | Trait.BROADCASTS | Trait.LOGICAL,
    "Log": Trait.POINTWISE | Trait.STEEP_AT_ZERO,
    "LogSoftmax": Trait.SOFTMAX | Trait.ALONG_AXIS | Trait.LIFTS_ZERO,
    "LpNormalization": Trait.NORMALIZES | Trait.ALONG_AXIS | Trait.STEEP_AT_ZERO,
    "LpPool": Trait.WINDOW | Trait.POOLS | Trait.BATCH_FIRST,
    "LRN": Trait.BATCH_FIRST,
    "LSTM": Trait.RECURRENT,
    "MatMul": Trait.LINEAR,
    "Max": Trait.POINTWISE | Trait.BROADCASTS,
    "MaxPool": Trait.WINDOW | Trait.POOLS | Trait.BATCH_FIRST,
    "Mean": Trait.POINTWISE | Trait.BROADCASTS,
    "MeanVarianceNormalization": Trait.NORMALIZES,
    "Min": Trait.POINTWISE | Trait.BROADCASTS,
    "Mish": Trait.POINTWISE,
    "Mod": Trait.POINTWISE | Trait.BROADCASTS | Trait.JUMPS,
    "Mul": Trait.POINTWISE | Trait.BROADCASTS | Trait.COMMUTES,
    "Multinomial": Trait.RANDOM,
    "Neg": Trait.POINTWISE,
    "NonZero": Trait.FILTERS,
    "Not": Trait.POINTWISE | Trait.LOGICAL,
    "Or": Trait.POINTWISE | Trait.BROADCASTS | Trait.COMMUTES | Trait.LOGICAL,
    "Pad": Trait.MOVES_DATA,
    "Pow": Trait.POINTWISE | Trait.BROADCASTS,
    "PRelu": Trait.POINTWISE | Trait.BROADCASTS,
    "QLinearConv": Trait.WINDOW | Trait.BATCH_FIRST,
    "QuantizeLinear": Trait.POINTWISE | Trait.QUANTIZES,
    "RandomNormal": Trait.RANDOM,
    "RandomNormalLike": Trait.RANDOM,
    "RandomUniform": Trait.RANDOM,
    "RandomUniformLike": Trait.RANDOM,
    "Reciprocal": Trait.POINTWISE | Trait.STEEP_AT_ZERO,
    "ReduceL1": Trait.REDUCES,
    "ReduceL2": Trait.REDUCES,
    "ReduceLogSum": Trait.REDUCES | Trait.STEEP_AT_ZERO,
    "ReduceLogSumExp": Trait.REDUCES,
    "ReduceMax": Trait.REDUCES,
    "ReduceMean": Trait.REDUCES,
    "ReduceMin": Trait.REDUCES,
    "ReduceProd": Trait.REDUCES,
    "ReduceSum": Trait.REDUCES,
    "ReduceSumSquare": Trait.REDUCES,
    "Relu": Trait.POINTWISE,
    "Reshape": Trait.MOVES_DATA | Trait.VIEW | Trait.RESHAPES,
    "Resize": Trait.RESIZES,
    "RMSNormalization": Trait.NORMALIZES | Trait.FROM_AXIS,
    "RNN": Trait.RECURRENT,
    "Round": Trait.POINTWISE | Trait.JUMPS | Trait.ROUNDS,
    "Selu": Trait.POINTWISE,
    "Shape": Trait.MEASURES,
    "Shrink": Trait.POINTWISE | Trait.JUMPS,
    "Sigmoid": Trait.POINTWISE | Trait.LIFTS_ZERO,
    "Sign": Trait.POINTWISE | Trait.JUMPS | Trait.ROUNDS | Trait.STEEP_AT_ZERO,
    "Sin": Trait.POINTWISE,
    "Sinh": Trait.POINTWISE,
    "Size": Trait.MEASURES,
    "Slice": Trait.MOVES_DATA,
    "Softmax": Trait.SOFTMAX | Trait.ALONG_AXIS | Trait.LIFTS_ZERO,
    "Softplus": Trait.POINTWISE | Trait.LIFTS_ZERO,
    "Softsign": Trait.POINTWISE,
    "SpaceToDepth": Trait.MOVES_DATA | Trait.BATCH_FIRST,
    "Split": Trait.MOVES_DATA | Trait.ALONG_AXIS,
    "Sqrt": Trait.POINTWISE | Trait.STEEP_AT_ZERO,
    "Squeeze": Trait.MOVES_DATA | Trait.VIEW | Trait.RESHAPES,
    "STFT": Trait.BATCH_FIRST,
    "Sub": Trait.POINTWISE | Trait.BROADCASTS,
    "Sum": Trait.POINTWISE | Trait.BROADCASTS,
    "Swish": Trait.POINTWISE,
    "Tan": Trait.POINTWISE,
    "Tanh": Trait.POINTWISE,
    "ThresholdedRelu": Trait.POINTWISE | Trait.JUMPS,
    "Tile": Trait.MOVES_DATA,
    "TopK": Trait.ALONG_AXIS,
    "Transpose": Trait.MOVES_DATA,
    "Unique": Trait.FILTERS,
    "Unsqueeze": Trait.MOVES_DATA | Trait.VIEW | Trait.RESHAPES,
    "Upsample": Trait.RESIZES,
    "Where": Trait.POINTWISE | Trait.BROADCASTS | Trait.LOGICAL,
    "Xor": Trait.POINTWISE | Trait.BROADCASTS | Trait.COMMUTES | Trait.LOGICAL,
}


@cache
def ops_with(traits: Trait) -> frozenset[str]:
    """The names of the ops that have all of these traits."""
    return frozenset(op for op, own in TRAITS.items() if traits in own)


def has_trait(node: ir.Node | None, traits: Trait) -> bool:
    """Whether `node` is a standard op with all of these traits."""
    return node is not None and node.op_type in ops_with(traits) and node.domain == ""
