"""Cases as one module of the installed host, and its stock build."""

from functools import reduce

import numpy as np
import tvm

from support import assert_close
from support.hosts import arrays_of, stock_build
from tvm_ext.system.installed import HAS_RELAY, HOST_NAME

if HAS_RELAY:
    from tvm import relay as dialect
else:
    from tvm import relax as dialect

OPERATORS = dialect if HAS_RELAY else dialect.op


def name_of(case):
    return case.name.split("|")[0 if HAS_RELAY else -1]


def module_of(cases, feeds_all=False, as_sample=False):
    """One module with every case's results, its inputs, and the case behind each result.

    Scalars are constants, and with `feeds_all` nothing else is.
    With `as_sample`, each input has a batch of one.
    """
    feeds, params = {}, []

    def operand(arg, is_first):
        if isinstance(arg, list) and isinstance(arg[0], np.ndarray):
            return [operand(each, is_first) for each in arg]
        if not isinstance(arg, np.ndarray):
            return arg
        if not (arg.ndim and (is_first or feeds_all)):
            return dialect.const(arg, str(arg.dtype))
        name = f"x{len(feeds)}"
        feeds[name] = arg[None] if as_sample else arg
        params.append(dialect.Var(name, dialect.TensorType(feeds[name].shape, str(arg.dtype))))
        return OPERATORS.squeeze(params[-1], [0]) if as_sample else params[-1]

    def call(case):
        function = reduce(getattr, name_of(case).split("."), OPERATORS)
        return function(
            *(operand(arg, i == 0) for i, arg in enumerate(case.args)), **case.attributes
        )

    calls = [call(case) for case in cases]
    module, counts = (_relay_module if HAS_RELAY else _relax_module)(params, calls)
    return module, feeds, [case for case, count in zip(cases, counts) for _ in range(count)]


def _relay_module(params, calls):
    results = [list(c) if isinstance(c, dialect.expr.TupleWrapper) else [c] for c in calls]
    body = dialect.Tuple([each for result in results for each in result])
    module = tvm.IRModule.from_expr(dialect.Function(params, body))
    return dialect.transform.InferType()(module), map(len, results)


def _relax_module(params, calls):
    builder, results = dialect.BlockBuilder(), []
    with builder.function("main", params):
        with builder.dataflow():
            for call in map(builder.emit, calls):
                fields = (
                    range(len(call.ty.fields)) if isinstance(call.ty, dialect.TupleType) else ()
                )
                results.append([builder.emit(call[i]) for i in fields] or [call])
            body = builder.emit_output(
                dialect.Tuple([each for result in results for each in result])
            )
        builder.emit_func_output(body)
    return builder.get(), map(len, results)


def built(module, feeds):
    if not HAS_RELAY:
        return stock_build(module, feeds)
    # LLVM's optimizer takes most of the time, and some of its builds reject what Relay's CSE and
    # vectorizer make. None of the three changes a value.
    config = {"tir.disable_vectorize": True, "tir.disable_cse_tir": True}
    with tvm.transform.PassContext(config=config):
        executor = dialect.create_executor("graph", module, tvm.cpu(), "llvm -opt-level=0")
        return arrays_of(executor.evaluate()(**feeds))


def lifted_among(cases):
    return [case for case in cases if name_of(case) and HOST_NAME not in case.left_by]


def assert_same(actual, expected, owners, what):
    assert len(actual) == len(expected) == len(owners)
    for got, want, case in zip(actual, expected, owners):
        try:
            assert_close([got], [want])
        except AssertionError as error:
            raise AssertionError(f"{case} is {what} wrongly: {error}") from None
