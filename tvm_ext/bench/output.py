"""The files that a benchmark writes."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from ..errors import TvmExtError
from ..system.files import atomic_output
from .chart import draw
from .results import Measurement

FORMAT_VERSION = 1


def require_folder(folder: Path) -> None:
    """Refuse before a long run a folder that `write` could not make or fill."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise TvmExtError(f"Cannot write in {nearest}. Give --output a folder that you can write.")


def write(results: Sequence[Measurement], folder: Path, name: str) -> list[Path]:
    """Write `name`.json and `name`.png."""
    folder.mkdir(parents=True, exist_ok=True)
    records = [asdict(result) for result in results]
    for result, record in zip(results, records):
        for engine, timing in result.engines.items():
            derived = {"seconds": timing.seconds, "spread": timing.spread}
            record["engines"][engine] |= derived | {"speed_up": result.ratio(engine)}
    paths = [folder / f"{name}.json", folder / f"{name}.png"]
    with atomic_output(paths[0]) as draft:
        draft.write_text(json.dumps({"version": FORMAT_VERSION, "results": records}, indent=1))
    with atomic_output(paths[1]) as draft:
        draw(results, draft)
    return paths
