"""`tvm-ext rebatch`"""

import re
from contextlib import ExitStack

from ..errors import TvmExtError
from ..passes.rebatch import rebatch_model
from ..system.files import atomic_output, refuse_overwrite
from .arguments import RebatchArguments
from .arrays import write_arrays
from .options import parse_shapes


def main(given: RebatchArguments) -> None:
    if given.batch is None and not given.expose_states:
        raise TvmExtError("Give --batch with a size or a name, or give --expose-states.")
    output = given.output
    refuse_overwrite(output, [given.model])
    result = rebatch_model(
        given.model,
        _parse_batch(given.batch),
        axes=_parse_axes(given.axis),
        expose_states=given.expose_states,
        shapes=parse_shapes(given.shape),
        verify=given.verify,
    )
    states = output.with_name(f"{output.stem}.states.npz")
    with ExitStack() as stack:
        if result.states:
            refuse_overwrite(states, result.model.meta["files"])
            # They take their place only once the model has.
            write_arrays(stack.enter_context(atomic_output(states)), result.initial_states)
        result.save(output)
    print(result)
    print("Verified against single runs." if given.verify else "Not verified.")
    print(f"Wrote {output}" + (f", and the initial states to {states}" if result.states else ""))


def _parse_batch(text: str | None) -> int | str | None:
    return int(text) if text and re.fullmatch(r"-?[0-9]+", text) else text


def _parse_axes(texts: list[str] | None) -> dict[str, int | None]:
    axes: dict[str, int | None] = {}
    for text in texts or []:
        name, _, where = text.rpartition(":")
        if not name or not re.fullmatch(r"-?[0-9]+|none", where.lower()):
            raise TvmExtError(f"Cannot read --axis {text!r}. Write it like input:1 or mask:none.")
        axis = None if where.lower() == "none" else int(where)
        if axes.setdefault(name, axis) != axis:
            raise TvmExtError(f"--axis gives {name!r} two different axes. Keep one.")
    return axes
