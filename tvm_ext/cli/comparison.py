"""`tvm-ext run --compare`"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from ..compiler.driver import compile_with
from ..compiler.onnx_source import load_onnx
from ..compiler.options import CompileOptions
from ..runtime.base import Model
from ..verification import reference, tolerances
from ..verification.bisection import first_divergence
from ..verification.error import largest_error
from ..verification.inputs import Feeds
from .recipe import Recipe


class Comparison:
    """An ONNX file's compiled form against ONNX Runtime. `load` puts a model where it runs."""

    def __init__(self, path: Path, recipe: Recipe, load: Callable[[Model], Model]) -> None:
        self._options = CompileOptions(**vars(recipe))
        self._source = load_onnx(path, self._options)
        self._load = load

    def agrees(self, feeds: Feeds, results: list[np.ndarray], tolerance: float | None) -> bool:
        """Print the verdict on the compiled model's results, and the first layer that is wrong."""
        if tolerance is None:
            tolerance = tolerances.for_build(self._source, self._options.precision, feeds)
        error = largest_error(results, reference.run(self._source, feeds))
        figures = f"error {error:.3g} of the largest output, limit {tolerance:g}"
        if error <= tolerance:
            print(f"Matches ONNX Runtime: {figures}.")
            return True
        print(f"Differs from ONNX Runtime: {figures}.")
        found = first_divergence(self._source, feeds, self._run_part, tolerance, progress=print)
        unsteady = "Every start of the model is right when run again, so the fault is not steady."
        print(found or unsteady)
        return False

    def _run_part(self, part: onnx.ModelProto, feeds: Feeds) -> list[np.ndarray]:
        # The part has its shapes and its batch already.
        built = compile_with(part, replace(self._options, shapes=None, batch=None))
        return self._load(built).run({spec.name: feeds[spec.name] for spec in built.inputs})
