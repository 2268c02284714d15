"""`tvm-ext optimize`"""

from ..errors import TvmExtError
from ..onnx import optimize
from ..system.files import refuse_overwrite
from .arguments import OptimizeArguments
from .arrays import read_arrays
from .options import parse_shapes


def main(given: OptimizeArguments) -> None:
    feeds = None
    if given.inputs is not None:
        refuse_overwrite(given.output, [given.inputs])
        arrays = read_arrays(given.inputs)
        if not isinstance(arrays, dict):
            raise TvmExtError(f"{given.inputs} names no input. Use numpy.savez(path, name=array).")
        feeds = arrays
    result = optimize(
        given.model,
        given.output,
        profile=given.profile,
        shapes=parse_shapes(given.shape),
        verify=given.verify,
        inputs=feeds,
        tolerance=given.tolerance,
        disable=given.disable or (),
        freeze_inputs=given.freeze_inputs,
    )
    print(result)
    if given.explain:
        for event in dict.fromkeys(result.report.declined):
            print(f"Declined {event.pass_name}.{event.rule} at {event.node!r}: {event.reason}")
    print(f"Wrote {given.output}")
