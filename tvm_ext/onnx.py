"""The passes for ONNX models. Nothing here needs TVM.

result = tvm_ext.onnx.optimize("model.onnx", "ready.onnx", profile="qnn")
print(result)
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import onnx
import onnx_ir as ir

from . import profiles
from .errors import TvmExtError, suggest
from .formats import onnx_file
from .formats.onnx_file import Source
from .formats.onnx_types import Shapes
from .graph import GraphPass, drop_unread_initializers
from .graph.rules import paused_collector
from .passes.duplicate_producers import DEFAULT_MAX_COST, duplicate_producers
from .passes.insert_reshapes import insert_reshapes
from .passes.reassociate_constants import REASSOCIATE_CONSTANTS
from .passes.rebatch import rebatch_model as rebatch
from .passes.repair import repair
from .passes.simplify import FLATTEN_PRODUCTS, SIMPLIFY
from .profiles import Findings, Profile, ProfileLike
from .report import Report, explain
from .system.files import PathLike, refuse_overwrite
from .verification.baseline import Baseline, Verdict, run_original
from .verification.bisection import blame
from .verification.inputs import Feeds
from .verification.reference import Unverifiable

__all__ = [
    "DuplicateProducers",
    "InsertReshapes",
    "Optimized",
    "Pass",
    "ReassociateConstants",
    "check",
    "explain",
    "optimize",
    "rebatch",
    "simplify",
]

_UNDO_WARNING = (
    "Warning: give this file straight to the converter. A later simplifier, such as onnxsim or "
    "ONNX Runtime's optimizer, would undo the workarounds."
)


@dataclass(frozen=True)
class Optimized:
    """A rewritten model and the account of it. `str()` gives what the command prints."""

    ir_model: ir.Model
    report: Report
    ops_before: Counter[str]
    weight_bytes_before: int
    # The largest error as a share of the largest output, or None with the reason in `unverified`.
    error: float | None
    unverified: str | None
    # With a profile: what its toolchain still refuses, and whether a simplifier would undo repairs.
    findings: Findings | None = None
    has_workarounds: bool = False
    # The outputs could not be compared, so `error` is the largest in any rewritten region.
    by_regions: bool = False

    @property
    def model(self) -> onnx.ModelProto:
        return onnx_file.to_proto(self.ir_model)

    @property
    def verified(self) -> bool:
        return self.error is not None

    def save(self, path: PathLike) -> None:
        onnx_file.save(self.ir_model, path)

    def __str__(self) -> str:
        graph = self.ir_model.graph
        lines = [
            _describe_nodes(self.ops_before, _count_ops(graph)),
            f"Weights: {self.weight_bytes_before:,} -> {_weight_bytes(graph):,} bytes",
            *_describe_rewrites(self.report),
            self._describe_verification(),
        ]
        if self.findings is not None:
            lines += ["", str(self.findings)]
        if self.has_workarounds:
            lines += ["", _UNDO_WARNING]
        return "\n".join(lines)

    def _describe_verification(self) -> str:
        if self.error is None:
            return f"NOT VERIFIED: {self.unverified}."
        if self.by_regions:
            return (
                "Verified against ONNX Runtime, region by region where the model magnifies "
                f"roundings or is random: the largest error is {self.error:.1e} "
                "of the largest value."
            )
        return (
            f"Verified against ONNX Runtime: the largest error is {self.error:.1e} "
            "of the largest output."
        )


def optimize(
    source: Source,
    output: PathLike | None = None,
    *,
    profile: ProfileLike | None = None,
    shapes: Shapes | None = None,
    verify: bool = True,
    inputs: Feeds | None = None,
    tolerance: float | None = None,
    disable: Iterable[str] = (),
    freeze_inputs: bool = False,
) -> Optimized:
    """Simplify a model, repair it for `profile`, verify it, and write it to `output` if given.

    Verifying runs both models on `inputs`, or on seeded ones. If they differ, this raises
    `TvmExtError` naming the rewrite at fault and writes nothing. `disable` names passes to leave
    out. `freeze_inputs` makes constants of the initializers that are also listed as inputs.
    """
    _require_valid_verification(verify, inputs, tolerance)
    chosen = None if profile is None else profiles.load(profile)
    last_passes = [FLATTEN_PRODUCTS] if chosen is None else repair(chosen)
    passes = _without([*SIMPLIFY, *last_passes], disable)
    load = partial(_load, source, shapes, freeze_inputs)

    with paused_collector():
        model = load()
        if output is not None:
            refuse_overwrite(output, model.meta["files"])
        ops_before = _count_ops(model.graph)
        ops_before["Constant"] += model.meta["constant_nodes"]
        weight_bytes_before = _weight_bytes(model.graph)

        original: Baseline | str = "verification is off"
        if verify:
            try:
                original = run_original(source, load, model, inputs, tolerance)
            except Unverifiable as reason:
                original = str(reason)
        with explain() as report:
            _apply(passes, model)
        verdict = _verdict(original, model, passes, report)

        result = Optimized(
            ir_model=model,
            report=report,
            ops_before=ops_before,
            weight_bytes_before=weight_bytes_before,
            error=verdict.error if isinstance(verdict, Verdict) else None,
            unverified=verdict if isinstance(verdict, str) else None,
            findings=None if chosen is None else profiles.check(model.graph, chosen),
            has_workarounds=chosen is not None and _has_workarounds(chosen, last_passes, report),
            by_regions=isinstance(verdict, Verdict) and verdict.by_regions,
        )
        if output is not None:
            result.save(output)
    return result


def _require_valid_verification(
    verify: bool, inputs: Feeds | None, tolerance: float | None
) -> None:
    if not verify and (inputs is not None or tolerance is not None):
        raise TvmExtError("Inputs and a tolerance are only used to verify. Turn verification on.")
    if tolerance is not None and not tolerance >= 0:
        raise TvmExtError(f"The tolerance must be 0 or more, not {tolerance}.")


def _load(source: Source, shapes: Shapes | None, freeze_inputs: bool) -> ir.Model:
    model = onnx_file.load(source, shapes)
    if freeze_inputs:
        onnx_file.freeze_initializers(model.graph)
    return model


def _verdict(
    original: Baseline | str, model: ir.Model, passes: Sequence[GraphPass], report: Report
) -> Verdict | str:
    """How close the rewritten model is to the original, or the reason why that is unknown.

    If it is wrong, this raises `TvmExtError` naming the rewrite at fault.
    """
    if isinstance(original, str):
        return original
    try:
        verdict = original.compare(model)
    except Unverifiable as reason:
        return str(reason)
    if verdict.problem is not None:
        culprit = blame(passes, report.fired, original, verdict)
        raise TvmExtError(
            f"The rewritten model is wrong, so nothing was written. {verdict.problem} {culprit}"
        )
    return verdict


def _has_workarounds(profile: Profile, repairs: Sequence[GraphPass], report: Report) -> bool:
    fired = {event.pass_name for event in report.fired}
    return any(each.name in fired for each in repairs) or profile.has_workarounds


def check(
    source: Source, profile: ProfileLike, shapes: Shapes | None = None, soc: str | None = None
) -> Findings:
    """Everything that the profile's toolchain would refuse in the model."""
    chosen = profiles.load(profile)
    return profiles.check(onnx_file.load(source, shapes).graph, chosen, soc)


@dataclass(frozen=True)
class Pass:
    """A function from a path or a ModelProto to a new ModelProto. It does not verify."""

    passes: tuple[GraphPass, ...]

    def __call__(self, source: Source) -> onnx.ModelProto:
        model = onnx_file.load(source)
        _apply(self.passes, model)
        return onnx_file.to_proto(model)


def simplify() -> Pass:
    """Every target-independent rewrite."""
    return Pass(SIMPLIFY)


def ReassociateConstants() -> Pass:
    """Merge chains of constant arithmetic, and fold them into convolutions and matmuls."""
    return Pass((REASSOCIATE_CONSTANTS,))


def DuplicateProducers(profile: ProfileLike, *, max_cost: float | None = DEFAULT_MAX_COST) -> Pass:
    """Give each constant Add on a shared tensor a producer of its own.

    `max_cost` is the share of the model's FLOPs that copies may add. None lifts the limit.
    """
    return Pass((duplicate_producers(profile, max_cost),))


def InsertReshapes(profile: ProfileLike) -> Pass:
    """Put a Reshape on each edge where the profile's toolchain loses track of a shape."""
    return Pass((insert_reshapes(profile),))


def _apply(passes: Sequence[GraphPass], model: ir.Model) -> None:
    for each in passes:
        each.run(model.graph)
    drop_unread_initializers(model.graph)


def _without(passes: list[GraphPass], disable: Iterable[str]) -> list[GraphPass]:
    names = {each.name for each in passes}
    unwanted = {disable} if isinstance(disable, str) else set(disable)
    if unknown := unwanted - names:
        name = min(unknown)
        raise TvmExtError(f"There is no pass {name!r} to disable. {suggest(name, names)}")
    return [each for each in passes if each.name not in unwanted]


def _count_ops(graph: ir.Graph) -> Counter[str]:
    return Counter(node.op_type for node in graph)


def _weight_bytes(graph: ir.Graph) -> int:
    return sum(tensor.nbytes for tensor in graph.initializers.tensors())


def _describe_nodes(before: Counter[str], after: Counter[str]) -> str:
    changes = [
        f"{op if op.isprintable() else repr(op)} {after[op] - before[op]:+,}"
        for op in sorted(before | after)
        if after[op] != before[op]
    ]
    totals = f"Nodes: {before.total():,} -> {after.total():,}"
    return f"{totals} ({', '.join(changes)})" if changes else totals


def _describe_rewrites(report: Report) -> list[str]:
    counts = Counter((event.pass_name, event.rule) for event in report.fired)
    lines = [f"{count:>7,} x {name}.{rule}" for (name, rule), count in counts.items()]
    if not lines:
        return ["No rewrite applied."]
    cost = f"Cost: {report.added_flops:,} FLOPs and {report.added_bytes:,} bytes added by repairs."
    if report.added_flops or report.added_bytes:
        lines.append(cost)
    return ["Rewrites:", *lines]
