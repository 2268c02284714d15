"""The table of traits, against ONNX's schemas and ONNX Runtime's results."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from support import make_model, reference, weights
from tvm_ext.formats import onnx_file
from tvm_ext.graph.ops import Trait, has_trait, is_pure, is_steep_at_zero, is_view, ops_with
from tvm_ext.graph.ops.traits import TRAITS

FLOAT_POINTWISE = ops_with(Trait.POINTWISE) - ops_with(Trait.LOGICAL) - ops_with(Trait.QUANTIZES)
SETTINGS = {"Cast": "<to=1>", "Mod": "<fmod=1>"}


def run(op, *operands):
    """The op on float matrices, in the opset that last changed it up to 21."""
    names = "ab"[: len(operands)]
    inputs = ", ".join(f"float[?,?] {name}" for name in names)
    body = f"y = {op}{SETTINGS.get(op, '')}({', '.join(names)})"
    model = make_model(f"({inputs}) => (float[?,?] y)", body, opset=21)
    return reference(model, dict(zip(names, operands)))[0]


def runnable(ops):
    return sorted(op for op in ops if onnx.defs.has(op, 21))


def last_node(signature, body, **constants):
    return onnx_file.load(make_model(signature, body, **constants)).graph[-1]


def test_the_table_names_only_standard_ops():
    known = {schema.name for schema in onnx.defs.get_all_schemas_with_history()}
    assert set(TRAITS) - known <= {"Swish"}  # older releases of onnx lack it


@pytest.mark.parametrize(
    "narrow, wide",
    [
        (Trait.BROADCASTS, Trait.POINTWISE),
        (Trait.COMMUTES, Trait.BROADCASTS),
        (Trait.RESHAPES, Trait.VIEW),
        (Trait.VIEW, Trait.MOVES_DATA),
        (Trait.POOLS, Trait.WINDOW),
        (Trait.WINDOW, Trait.BATCH_FIRST),
        (Trait.ROUNDS, Trait.JUMPS),
        (Trait.SOFTMAX, Trait.ALONG_AXIS),
    ],
)
def test_a_narrow_trait_implies_the_wide_one(narrow, wide):
    assert ops_with(narrow) < ops_with(wide)


def test_every_trait_has_ops_and_traits_combine():
    assert all(ops_with(trait) for trait in Trait)
    assert ops_with(Trait.LINEAR | Trait.WINDOW) == {"Conv", "ConvTranspose"}


def test_only_standard_ops_have_traits():
    assert has_trait(ir.node("Relu", []), Trait.POINTWISE)
    assert not has_trait(ir.node("Relu", [], domain="acme"), Trait.POINTWISE)
    assert not has_trait(ir.node("Mystery", []), Trait.POINTWISE)
    assert not has_trait(None, Trait.POINTWISE)


@pytest.mark.parametrize("op", runnable(FLOAT_POINTWISE))
def test_a_pointwise_op_commutes_with_a_transpose(op):
    count = 2 if op in ops_with(Trait.BROADCASTS) else 1
    operands = [weights(3, 5, seed=seed) for seed in range(count)]
    flipped = [each.T.copy() for each in operands]
    np.testing.assert_allclose(run(op, *flipped).T, run(op, *operands), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("op", runnable(ops_with(Trait.ROUNDS)))
def test_a_rounding_op_gives_whole_numbers(op):
    assert not (run(op, weights(3, 5)) % 1).any()


@pytest.mark.parametrize("op", runnable(ops_with(Trait.LIFTS_ZERO)))
def test_zeros_become_ordinary_numbers(op):
    assert np.abs(run(op, np.zeros((3, 5), np.float32))).min() > 0.1


@pytest.mark.parametrize("op", runnable(ops_with(Trait.STEEP_AT_ZERO)))
def test_a_steep_op_magnifies_a_small_step(op):
    zero = np.zeros((1, 1), np.float32)
    assert np.abs(run(op, zero + 1e-12) - run(op, zero)).item() > 1e-7


@pytest.mark.parametrize(
    "body, expected",
    [
        ("y = Sqrt(x)", [True]),
        ("y = Exp(x)", [False]),
        ("y = Div(x, x)", [False, True]),
        ("y = Pow(x, half)", [True, False]),
        ("y = Pow(x, two)", [False, False]),
        ("y = Pow(x, x)", [True, False]),
    ],
)
def test_steepness_depends_on_the_operand(body, expected):
    node = last_node("(float[2] x) => (float[2] y)", body, half=np.float32(0.5), two=np.float32(2))
    assert [is_steep_at_zero(node, index) for index in range(len(node.inputs))] == expected


@pytest.mark.parametrize(
    "body, expected",
    [
        ("y = Relu(x)", True),
        ("y = RandomNormalLike(x)", False),
        ("y = Dropout(x, half, no)", True),
        ("y = Dropout(x, half, yes)", False),
    ],
)
def test_purity(body, expected):
    constants = {"half": np.float32(0.5), "yes": True, "no": False}
    assert is_pure(last_node("(float[2] x) => (float[2] y)", body, **constants)) == expected


@pytest.mark.parametrize("perm, expected", [("1,0,2", True), ("0,2,1", False)])
def test_a_transpose_of_unit_axes_is_a_view(perm, expected):
    node = last_node("(float[1,3,N] x) => (float[?,?,?] y)", f"y = Transpose<perm=[{perm}]>(x)")
    assert is_view(node) == expected
