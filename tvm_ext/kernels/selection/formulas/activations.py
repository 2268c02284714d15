"""ONNX's functions of one float, as formulas."""

import math
from collections.abc import Callable

from ...terms import Term

# Above this, x² ± 1 is x² in any float type, and could overflow.
_HUGE = 2.0**28
# Above this, e^−x is lost beside e^x in any float type.
_ONE_SIDED = 20


def _softplus(x: Term) -> Term:
    return x.apply("max", 0) + (x.apply("abs") * -1).apply("exp_nonpositive").apply("log1p")


def _elu(x: Term, alpha: float = 1.0) -> Term:
    return (x > 0).choose(x, x.apply("expm1") * alpha)


def _celu(x: Term, alpha: float = 1.0) -> Term:
    return _elu(x / alpha) * alpha


def _selu(x: Term, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Term:
    return _elu(x, alpha) * gamma


def _leaky_relu(x: Term, alpha: float = 0.01) -> Term:
    return (x < 0).choose(x * alpha, x)


def _thresholded_relu(x: Term, alpha: float = 1.0) -> Term:
    return (x > alpha).choose(x, 0)


def _hard_sigmoid(x: Term, alpha: float = 0.2, beta: float = 0.5) -> Term:
    return (x * alpha + beta).clip(0, 1)


def _swish(x: Term, alpha: float = 1.0) -> Term:
    return x * (x * alpha).apply("sigmoid")


def _shrink(x: Term, bias: float = 0.0, lambd: float = 0.5) -> Term:
    return (x < -lambd).choose(x + bias, (x > lambd).choose(x - bias, 0))


def _gelu(x: Term, approximate: str = "none") -> Term:
    if approximate == "tanh":
        gain = 2 * math.sqrt(2 / math.pi)
        return x * ((x * x * (0.044715 * gain) + gain) * x).apply("sigmoid")
    return x.apply("gelu")


def _signed_like(x: Term, magnitude: Term) -> Term:
    """An odd function of x, from its value at |x|."""
    return (x < 0).choose(magnitude * -1, magnitude)


def _half_exp(x: Term) -> Term:
    """e^x / 2, which is finite for longer than e^x."""
    root = (x * 0.5).apply("exp")
    return root * 0.5 * root


def _sinh(x: Term) -> Term:
    size = x.apply("abs")
    grown = size.apply("expm1")
    near = (grown + grown / (grown + 1)) * 0.5
    return _signed_like(x, (size < _ONE_SIDED).choose(near, _half_exp(size)))


def _cosh(x: Term) -> Term:
    half = _half_exp(x.apply("abs"))
    return half + x.like(0.25) / half


def _log1p(x: Term) -> Term:
    is_ordinary = (x > -1).apply("and", x < math.inf)
    at_the_ends = (x < -1).choose(x.like(math.nan), x * math.inf)
    return is_ordinary.choose(x.apply("log1p"), at_the_ends)


def _expm1(x: Term) -> Term:
    return (x < _ONE_SIDED).choose(x.apply("expm1"), x.apply("exp") - 1)


def _area(x: Term, excess: Term) -> Term:
    """ln(x + √(x² ± 1)), given that sum less 1."""
    is_huge = x > _HUGE
    return _log1p(is_huge.choose(x - 1, excess)) + is_huge.choose(x.like(math.log(2)), 0)


def _asinh(x: Term) -> Term:
    size = x.apply("abs")
    return _signed_like(x, _area(size, size + x * x / ((x * x + 1).apply("sqrt") + 1)))


def _acosh(x: Term) -> Term:
    above = x - 1
    root = above.apply("sqrt") * (x + 1).apply("sqrt")
    return _area(x, above + root)


def _atanh(x: Term) -> Term:
    size = x.apply("abs")
    return _signed_like(x, _log1p(size * 2 / (x.like(1) - size)) * 0.5)


def _asin(x: Term) -> Term:
    return (x / ((x.like(1) - x) * (x + 1)).apply("sqrt")).apply("atan")


def _acos(x: Term) -> Term:
    return ((x.like(1) - x) / (x + 1)).apply("sqrt").apply("atan") * 2


def unary(name: str) -> Callable[[Term], Term]:
    return lambda x: x.apply(name)


# Functions of one float. Keyword parameters are the op's attributes, with their defaults.
ACTIVATIONS: dict[str, Callable[..., Term]] = {
    **{op: unary(op.lower()) for op in ("Exp", "Log", "Sqrt", "Tanh", "Sigmoid", "Erf")},
    **{op: unary(op.lower()) for op in ("Floor", "Ceil", "Sin", "Cos", "Tan", "Atan")},
    "Asin": _asin,
    "Acos": _acos,
    "Sinh": _sinh,
    "Cosh": _cosh,
    "Asinh": _asinh,
    "Acosh": _acosh,
    "Atanh": _atanh,
    "Log1p": _log1p,
    "Expm1": _expm1,
    "Round": unary("nearbyint"),
    "Reciprocal": lambda x: x.like(1) / x,
    "Relu": lambda x: x.apply("max", 0),
    "LeakyRelu": _leaky_relu,
    "ThresholdedRelu": _thresholded_relu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, alpha=1 / 6),
    "Elu": _elu,
    "Celu": _celu,
    "Selu": _selu,
    "Softplus": _softplus,
    "Softsign": lambda x: x / (x.apply("abs") + 1),
    "Mish": lambda x: x * _softplus(x).apply("tanh"),
    "Swish": _swish,
    "Gelu": _gelu,
    "Shrink": _shrink,
}
