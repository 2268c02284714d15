"""The passes for ONNX models. Nothing here needs TVM.

result = tvm_ext.onnx.optimize("model.onnx", "ready.onnx", profile="qnn")
print(result)
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import onnx
import onnx_ir as ir

from . import verification
from .errors import TvmExtError, suggest
from .formats import onnx_file
from .formats.onnx_file import Source
from .formats.onnx_types import Shapes
from .graph import GraphPass
from .graph.query import use_count
from .graph.rules import paused_collector
from .passes.duplicate_producers import duplicate_producers
from .passes.insert_reshapes import insert_reshapes
from .passes.reassociate_constants import REASSOCIATE_CONSTANTS
from .passes.rebatch import rebatch_model
from .passes.repair import repair
from .passes.simplify import FLATTEN_PRODUCTS, SIMPLIFY
from .report import Report, explain
from .system.files import PathLike, refuse_overwrite
from .verification.reference import Feeds

if TYPE_CHECKING:
    from .profiles import Findings, ProfileLike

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
    findings: "Findings | None" = None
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
        before, after = self.ops_before, _count_ops(graph)
        changes = [
            f"{op if op.isprintable() else repr(op)} {after[op] - before[op]:+,}"
            for op in sorted(before | after)
            if after[op] != before[op]
        ]
        lines = [
            f"Nodes: {before.total():,} -> {after.total():,}"
            + (f" ({', '.join(changes)})" if changes else ""),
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
    profile: "ProfileLike | None" = None,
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
    if not verify and (inputs is not None or tolerance is not None):
        raise TvmExtError("Inputs and a tolerance are only used to verify. Turn verification on.")
    if tolerance is not None and not tolerance >= 0:
        raise TvmExtError(f"The tolerance must be 0 or more, not {tolerance}.")
    if profile is None:
        chosen, repairs = None, [FLATTEN_PRODUCTS]
    else:
        from . import profiles

        chosen = profiles.load(profile)
        repairs = repair(chosen)
    passes = _without([*SIMPLIFY, *repairs], disable)

    def load() -> ir.Model:
        model = onnx_file.load(source, shapes)
        if freeze_inputs:
            onnx_file.freeze_initializers(model.graph)
        return model

    with paused_collector():
        model = load()
        if output is not None:
            refuse_overwrite(output, model.meta["files"])
        before = _count_ops(model.graph), _weight_bytes(model.graph)
        before[0]["Constant"] += model.meta["constant_nodes"]
        right, unverified = None, None if verify else "verification is off"
        if verify:
            try:
                right = verification.run_original(source, load, model, inputs, tolerance)
            except verification.Unverifiable as reason:
                unverified = str(reason)
        with explain() as report:
            _apply(passes, model)

        error, by_regions = None, False
        if right is not None:
            try:
                verdict = right.compare(model)
            except verification.Unverifiable as reason:
                unverified = str(reason)
            else:
                error, by_regions = verdict.error, verdict.by_regions
                if verdict.problem is not None:
                    culprit = verification.blame(passes, report.fired, right, verdict)
                    raise TvmExtError(
                        "The rewritten model is wrong, so nothing was written. "
                        f"{verdict.problem} {culprit}"
                    )
        findings, fragile = None, False
        if chosen is not None:
            findings = profiles.check(model.graph, chosen)
            repaired = {event.pass_name for event in report.fired} & {p.name for p in repairs}
            fragile = bool(repaired) or chosen.has_workarounds
        result = Optimized(model, report, *before, error, unverified, findings, fragile, by_regions)
        if output is not None:
            result.save(output)
    return result


def check(
    source: Source, profile: "ProfileLike", shapes: Shapes | None = None, soc: str | None = None
) -> "Findings":
    """Everything that the profile's toolchain would refuse in the model."""
    from . import profiles

    chosen = profiles.load(profile)
    return profiles.check(onnx_file.load(source, shapes).graph, chosen, soc)


def rebatch(source: Source, batch: int | str | None, **options: Any) -> Any:
    """The model for another batch size. See docs/rebatch.md for the options and the result."""
    return rebatch_model(source, batch, **options)


@dataclass(frozen=True)
class Pass:
    """Called with a path or a ModelProto, returns a new ModelProto. It does not verify."""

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


def DuplicateProducers(profile: "ProfileLike", **options: Any) -> Pass:
    """Give each constant Add on a shared tensor a producer of its own."""
    return Pass((duplicate_producers(profile, **options),))


def InsertReshapes(profile: "ProfileLike") -> Pass:
    """Put a Reshape on each edge where the profile's toolchain loses track of a shape."""
    return Pass((insert_reshapes(profile),))


def _apply(passes: Sequence[GraphPass], model: ir.Model) -> None:
    for each in passes:
        each.run(model.graph)
    for name, value in list(model.graph.initializers.items()):
        if not (use_count(value) or value.is_graph_input() or value.is_graph_output()):
            del model.graph.initializers[name]


def _without(passes: list[GraphPass], disable: Iterable[str]) -> list[GraphPass]:
    names = {each.name for each in passes}
    unwanted = {disable} if isinstance(disable, str) else set(disable)
    for name in sorted(unwanted - names):
        raise TvmExtError(f"There is no pass {name!r} to disable. {suggest(name, names)}")
    return [each for each in passes if each.name not in unwanted]


def _count_ops(graph: ir.Graph) -> Counter[str]:
    return Counter(node.op_type for node in graph)


def _weight_bytes(graph: ir.Graph) -> int:
    return sum(tensor.nbytes for tensor in graph.initializers.tensors())


def _describe_rewrites(report: Report) -> list[str]:
    counts = Counter((event.pass_name, event.rule) for event in report.fired)
    lines = [f"{count:>7,} x {name}.{rule}" for (name, rule), count in counts.items()]
    if not lines:
        return ["No rewrite applied."]
    cost = f"Cost: {report.added_flops:,} FLOPs and {report.added_bytes:,} bytes added by repairs."
    return ["Rewrites:", *lines, *([cost] if report.added_flops or report.added_bytes else [])]
