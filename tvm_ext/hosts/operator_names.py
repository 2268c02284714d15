"""The operators that are one ONNX op under another name. Lifting and writing both read these."""

# Both hosts' `round` is missing on purpose: it need not take halves to even.
FLOAT_UNARY = {
    **{name: name.capitalize() for name in ("exp", "log", "sqrt", "erf", "sigmoid", "tanh")},
    **{name: name.capitalize() for name in ("sin", "cos", "tan", "floor", "ceil", "sign")},
    **{name: name.capitalize() for name in ("asin", "acos", "atan")},
    **{name: name.capitalize() for name in ("sinh", "cosh", "asinh", "acosh", "atanh")},
    "nn.relu": "Relu",
}
SIGNED_UNARY = {"negative": "Neg", "abs": "Abs"}
ARITHMETIC = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "maximum": "Max",
    "minimum": "Min",
}
COMPARISONS = {
    "equal": "Equal",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
}
LOGICAL = {"logical_and": "And", "logical_or": "Or", "logical_xor": "Xor", "logical_not": "Not"}
BITWISE = {f"bitwise_{name}": f"Bitwise{name.capitalize()}" for name in ("and", "or", "xor", "not")}
REDUCTIONS = {name: f"Reduce{name.capitalize()}" for name in ("sum", "mean", "max", "min", "prod")}

# The same for the values of attributes.
SCATTER_REDUCTIONS = {"update": "none", **{name: name for name in ("add", "mul", "min", "max")}}
SAMPLING_MODES = {"nearest": "nearest", "bilinear": "linear", "bicubic": "cubic"}
