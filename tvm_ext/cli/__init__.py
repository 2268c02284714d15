"""The `tvm-ext` command.

A subcommand is a class in arguments.py, and a module of its name here whose `main` takes that
class. The module is imported only when its command runs, so it may import whatever it needs.
"""

import signal
import sys
from functools import wraps
from importlib import import_module

import typer

from ..errors import TvmExtError
from ..system.interrupts import interruptible
from .arguments import COMMANDS

app = typer.Typer(
    help="Repair, compile, run and time neural networks with Apache TVM.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _add_command(name: str, arguments: type) -> None:
    @app.command(name)
    @wraps(arguments, updated=())  # Typer reads the options and the help from the class.
    def command(**values: object) -> None:
        import_module(f"{__name__}.{name}").main(arguments(**values))


for _name, _arguments in COMMANDS.items():
    _add_command(_name, _arguments)


def main() -> None:
    try:
        with interruptible():
            app(prog_name="tvm-ext")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except TvmExtError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
