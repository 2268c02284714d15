"""The `tvm-ext` command."""

import sys

import typer

from ..errors import TvmExtError

app = typer.Typer(
    help="Repair, compile, run and time neural networks with Apache TVM.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def main() -> None:
    try:
        app()
    except TvmExtError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
