"""Emits layers with constant weights, and sliding windows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ....report import Event, record
from ...convolution import Convolution
from ...dot import Dot
from ...gemm import Tiling
from ...layer import BIAS, Layer, LayerKernel
from ...records import layer_key, window_key
from ...strassen import Strassen
from ...transformed import Transformed
from ...window import SlidingWindow
from ...window.expansion import EXPANSION_BIAS
from ...window.slide import Slide
from ...winograd import Winograd
from ..layout.jobs import JobOrigin, LayerJob, WindowJob
from ..settings import NAME
from ..values import flat_constant, lazy_constant, result_name
from ..view import View
from .arguments import LAST_OUTPUT, Arguments
from .emitter import KernelEmitter
from .packing import packed


def emit_layer(emitter: KernelEmitter, job: LayerJob, origin: JobOrigin) -> None:
    arguments, weights, cpu = Arguments(last_packed=BIAS), job.numbers.weights, emitter.cpu
    layers = _layers(emitter, job, arguments)
    options: list[LayerKernel] = [
        option for dot, layer in layers.items() for option in Convolution.options(cpu, layer, dot)
    ]
    growth = int(weights.nbytes * Strassen.GROWTH)
    algorithms: list[type[Winograd | Strassen]] = []
    if job.numbers.computed is None:
        algorithms = [Winograd, Strassen] if growth <= emitter.spare_bytes else [Winograd]
    for algorithm in algorithms:
        own = [each for dot, layer in layers.items() for each in algorithm.options(cpu, layer, dot)]
        if own and _is_permitted(emitter, job, origin, own=own, others=options):
            options += own

    narrowest, layer = list(layers.items())[-1]
    site = emitter.choose(layer_key(layer, narrowest.weight), options)
    kernel = site.chosen
    if isinstance(kernel, Strassen):
        emitter.spare_bytes -= growth
    if job.numbers.computed is None:
        dtype = kernel.tiling.dot.weight
        panels = lazy_constant(dtype, kernel.weight_count, lambda: kernel.pack(weights))
    else:
        panels = packed(emitter, origin, kernel.pack(weights), source=job.numbers.computed)
    parameters = [panels, _packed_bias(job, kernel.tiling)]
    emitter.add(site, origin, arguments, outputs=[job.results.output.buffer], packed=parameters)


def _layers(emitter: KernelEmitter, job: LayerJob, arguments: Arguments) -> dict[Dot, Layer]:
    """The layer as each dot step that could compute it reads it."""
    numbers = job.numbers
    source = arguments.read(numbers.source)
    epilogue = arguments.epilogue(job.results)
    gate = arguments.read(job.gate) if job.gate else None
    features, channels = numbers.weights.shape[:2]
    return {
        dot: Layer(
            batch=numbers.source.shape[0],
            axes=job.axes,
            groups=job.groups,
            channels=channels,
            features=features // job.groups,
            source=source,
            read=numbers.read(dot.data),
            padding=numbers.padding(dot.data),
            epilogue=epilogue,
            gate=gate,
        )
        for dot in numbers.dots(emitter.settings)
    }


def _is_permitted(
    emitter: KernelEmitter,
    job: LayerJob,
    origin: JobOrigin,
    *,
    own: Sequence[Transformed],
    others: Sequence[LayerKernel],
) -> bool:
    """Whether an algorithm's noise would not show. A refused winner is reported."""
    if not job.numbers.total.is_float:
        return True
    algorithm, weights = own[0], job.numbers.weights
    reason = emitter.noise.objection(origin.first, weights, algorithm.KEEPS_ZEROS)
    reason = reason or algorithm.objection(weights)
    if reason is None:
        return True

    def least_cycles(options: Sequence[LayerKernel]) -> float:
        return min(option.cycles(emitter.weight_rate) for option in options)

    if least_cycles(own) < least_cycles(others):
        record(Event(NAME, algorithm.ALGORITHM, result_name(origin.last), "declined", reason))
    return False


def _packed_bias(job: LayerJob, tiling: Tiling) -> ir.Value:
    start = job.numbers.start(tiling.dot.data).reshape(job.groups, -1)
    return flat_constant(np.pad(start, [(0, 0), (0, -start.shape[1] % tiling.lanes)]))


def emit_window(emitter: KernelEmitter, job: WindowJob, origin: JobOrigin) -> None:
    expansions: dict[Dot, Layer] = {}
    if isinstance(job.source, LayerJob):
        arguments = Arguments(last_packed=EXPANSION_BIAS)
        expansions = _layers(emitter, job.source, arguments)
        source = arguments.read(job.source.numbers.source)
    else:
        arguments = Arguments(last_packed=BIAS) if job.numbers else Arguments()
        source = arguments.read(job.source)
    batch, _, _, channels = job.results.output.shape
    slide = Slide(
        operation=job.operation,
        batch=batch,
        rows=job.rows,
        columns=job.columns,
        channels=channels,
        source=source,
        read=job.read,
        epilogue=arguments.epilogue(job.results, LAST_OUTPUT - 1 if job.sums else LAST_OUTPUT),
        summed=job.sums.term if job.sums else None,
        group=job.numbers.weights.shape[1] if job.numbers else 1,
    )
    options = list(_window_options(emitter, slide, expansions))
    narrowest = list(expansions)[-1].weight if expansions else None
    site = emitter.choose(window_key(options[0].slide, narrowest), options)

    outputs = [job.results.output.buffer]
    if job.sums:
        sums = emitter.resized[job.sums.view] = _with_strips(job.sums.view, site.chosen.strips)
        outputs.append(sums.buffer)
    parameters = _window_parameters(emitter, job, origin, site.chosen)
    emitter.add(site, origin, arguments, outputs=outputs, packed=parameters)


def _window_options(
    emitter: KernelEmitter, slide: Slide, expansions: Mapping[Dot, Layer]
) -> Iterator[SlidingWindow]:
    if not expansions:
        yield from SlidingWindow.options(emitter.cpu, slide, None)
    for dot, layer in expansions.items():
        yield from SlidingWindow.options(emitter.cpu, replace(slide, expansion=layer), dot)


def _window_parameters(
    emitter: KernelEmitter, job: WindowJob, origin: JobOrigin, kernel: SlidingWindow
) -> list[ir.Value]:
    parameters = []
    if job.numbers:
        taps = kernel.pack(job.numbers.weights)
        parameters.append(packed(emitter, origin, taps, source=job.numbers.computed))
        parameters.append(flat_constant(job.numbers.bias))
    if isinstance(job.source, LayerJob) and kernel.tiling:
        numbers = job.source.numbers
        panels = kernel.tiling.pack(numbers.weights.reshape(kernel.slide.channels, -1).T[None])
        parameters.append(packed(emitter, origin, panels, source=numbers.computed))
        parameters.append(_packed_bias(job.source, kernel.tiling))
    return parameters


def _with_strips(sums: View, strips: int) -> View:
    batch, channels, _, *rest = sums.shape
    by_strips = View.new(sums.dtype, [batch, strips, channels]).transpose([0, 2, 1])
    return by_strips.reshape([batch, channels, strips, *rest])
