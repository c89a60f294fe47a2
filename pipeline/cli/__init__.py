"""The command line. Each command imports its stage when it runs, so `--help` and `status` stay quick."""

import functools
from collections.abc import Callable
from typing import Any

import typer

from data.errors import UserError
from pipeline import console
from pipeline.cli.dialogues import chat, generate, serve, train
from pipeline.cli.experiments import demo, evaluate, run
from pipeline.cli.videos import describe, export, extract, import_, status

app = typer.Typer(
    help="Talk about a video: extract features, train a dialogue model, chat. To resume, run a command again.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _register(function: Callable[..., None]) -> None:
    """Register a command whose user's mistakes end in a message, not a traceback."""

    @functools.wraps(function)
    def guarded(**arguments: Any) -> None:
        try:
            return function(**arguments)
        except UserError as error:
            message, code = f"Error: {error}", 1
        except BrokenPipeError:
            raise  # typer ends quietly, as `| head` expects
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}" if error.filename else error
            message, code = f"Error: {cause}. Put that right and run the command again.", 1
        except RuntimeError as error:
            if type(error).__name__ != "OutOfMemoryError":  # torch's, which is not imported here
                raise
            message, code = "Error: The GPU has too little free memory. Free some, or pass --device cpu.", 1
        except KeyboardInterrupt:
            message, code = "Stopped. Run the same command again to go on.", 130
        console.note(message)
        raise typer.Exit(code)

    app.command(function.__name__.rstrip("_"))(guarded)


for _command in (extract, train, chat, serve, describe, generate, evaluate, run, status, export, import_, demo):
    _register(_command)


def main() -> None:
    app(prog_name="pipeline")
