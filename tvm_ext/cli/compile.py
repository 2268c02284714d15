"""`tvm-ext compile`"""

from pathlib import Path

from ..report import counted
from ..runtime.native import headers
from ..runtime.standalone import header_path, save_standalone
from ..runtime.static import StaticModel
from ..system.files import require_writable
from .arguments import CompileArguments
from .recipe import Recipe, open_model


def main(given: CompileArguments) -> None:
    output = given.output or Path(given.model.stem + (".a" if given.standalone else ".so"))
    require_writable(output, [given.model])
    if given.standalone:
        require_writable(header_path(output), [given.model])
    compiled = open_model(given.model, Recipe.of(given), one_thread=given.standalone)
    if given.report:
        print(compiled.report)
    cpu = compiled.cpu
    threads = given.threads or 1  # of a standalone library
    if given.standalone:
        entry = save_standalone(compiled, output, threads)
        print(f"Wrote {output} and {header_path(output)} for {cpu.name}. Call {entry}().")
    else:
        compiled.save(output)
        header = headers.beside(output) if isinstance(compiled, StaticModel) else None
        files = f"{output} and {header}" if header else output
        print(f"Wrote {files} for {cpu.name}, {counted(cpu.threads, 'thread')}.")
    if isinstance(compiled, StaticModel):
        scratch = compiled.code.workspace_bytes * threads if given.standalone else 0
        print(_describe_memory(compiled, scratch))
    fallbacks = len(compiled.report.fallbacks)
    if fallbacks and not given.report:
        print(f"Ops left to TVM's own lowering: {fallbacks}. --report lists them.")


def _describe_memory(model: StaticModel, scratch: int) -> str:
    text = (
        f"Weights: {model.weights.size:,} bytes. Arena: {model.arena_bytes + scratch:,} bytes, "
        f"for a peak of {model.peak_live_bytes:,} in live tensors"
    )
    return f"{text} and {scratch:,} of scratch space for fallback ops." if scratch else f"{text}."
