"""Failures that the user can put right."""

from collections.abc import Collection

from pydantic import ValidationError


class UserError(Exception):
    """Its message names the cause and the remedy, and is shown without a traceback."""


def name_some(names: Collection[str], most: int = 5) -> str:
    shown = ", ".join(list(names)[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def first_problem(error: ValidationError, within: str = "") -> str:
    """The place and cause of the first fault, such as `dialogs[3].image_id: Field required`."""
    problem = error.errors()[0]
    place = within + "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"])
    cause = problem["msg"].removeprefix("Value error, ")
    return f"{place.lstrip('.')}: {cause}" if place else cause


class UnusableVideoError(UserError):
    """Where many videos are at work, the others go on."""

    def __init__(self, path: object, cause: object) -> None:
        super().__init__(path, cause)
        self.cause = str(cause)

    def __str__(self) -> str:
        return f"Cannot use {self.args[0]}: {self.cause}."
