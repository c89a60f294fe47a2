"""How a function becomes a command: its options, its output, and messages in the place of tracebacks."""

import inspect
import json
from collections.abc import Callable
from typing import Any

import typer

from pipeline import console
from pipeline.cli import options
from pipeline.data.errors import UserError

app = typer.Typer(
    help="Talk about a video: extract features, train a dialogue model, chat. To resume, run a command again.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def command(*own: inspect.Parameter) -> Callable[[Callable[..., None]], None]:
    """Every command also takes --work, and --json if its function has `as_json`."""

    def register(function: Callable[..., None]) -> None:
        def run(**given: Any) -> None:
            console.show_progress()
            try:
                _with_messages(function, {name: value for name, value in given.items() if value is not None})
            finally:
                console.show_progress(False)

        common = [options.work, options.as_json][: 1 + ("as_json" in inspect.signature(function).parameters)]
        run.__signature__ = inspect.Signature([*own, *common])  # type: ignore[attr-defined]
        app.command(function.__name__.rstrip("_"), help=function.__doc__)(run)

    return register


def _with_messages(function: Callable[..., None], given: dict[str, Any]) -> None:
    try:
        return function(**given)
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


def show(text: str) -> None:
    print(console.harmless(text), flush=True)


def show_report(report: Any, as_text: Callable[[Any], str], as_json: bool) -> None:
    show(json.dumps(report, indent=1) if as_json else as_text(report))
