"""The `tvm-ext` command. A module here that has a function of its own name is a subcommand."""

import pkgutil
import signal
import sys
from importlib import import_module

import typer

from ..errors import TvmExtError
from ..system.interrupts import interruptible

app = typer.Typer(
    help="Repair, compile, run and time neural networks with Apache TVM.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for _module in pkgutil.iter_modules(__path__):
    if not _module.name.startswith("_"):
        _command = getattr(import_module(f"{__name__}.{_module.name}"), _module.name, None)
        if _command is not None:
            app.command()(_command)


def main() -> None:
    try:
        with interruptible():
            app(prog_name="tvm-ext")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except TvmExtError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
