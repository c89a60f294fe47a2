"""Recipe files, and how flags are laid over them."""

import tomllib
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from pipeline.data.errors import UserError, first_problem, name_some
from pipeline.data.files import read_text
from pipeline.models.settings import DecodeSettings, TrainSettings

_Settings = TypeVar("_Settings", bound=BaseModel)
_PACKAGED = Path(str(files("pipeline.recipes")))


class Recipe(BaseModel, extra="forbid"):
    extends: str | None = None
    train: dict[str, Any] = {}
    decode: dict[str, Any] = {}

    def under(self, other: "Recipe") -> "Recipe":
        return Recipe(train=self.train | other.train, decode=self.decode | other.decode)

    def train_settings(self) -> TrainSettings:
        return validated(TrainSettings, self.train)

    def decode_settings(self) -> DecodeSettings:
        return validated(DecodeSettings, self.decode)


def validated(schema: type[_Settings], values: dict[str, Any], source: str = "Setting") -> _Settings:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        raise UserError(f"{source} not accepted: {first_problem(error)}.") from error


def read_toml(schema: type[_Settings], name: str, folder: Path) -> tuple[_Settings, Path]:
    """Read a file, or the packaged recipe of that name. Returns it with the folder that it was found in."""
    path = next((p for p in (folder / name, _PACKAGED / f"{name}.toml") if p.is_file()), None)
    if path is None:
        names = sorted(path.stem for path in _PACKAGED.glob("*.toml"))
        raise UserError(f"There is no file or recipe {name}. Give a TOML file, or one of {name_some(names, 20)}.")
    try:
        return validated(schema, tomllib.loads(read_text(path)), str(path)), path.parent
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid TOML: {error}.") from error


def read_recipe(name: Path | str | None, folder: Path = Path(), _seen: tuple[object, ...] = ()) -> Recipe:
    if name is None:
        return Recipe()
    if name in _seen:
        raise UserError(f"The recipe {name} extends itself.")
    recipe, folder = read_toml(Recipe, str(name), folder)
    return read_recipe(recipe.extends, folder, (*_seen, name)).under(recipe)
