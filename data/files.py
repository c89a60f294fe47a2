"""The rules that every stored file follows: atomic writes, a format version, keys made from content."""

import hashlib
import json
import os
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, Self

import psutil
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError

from pipeline.data.errors import UserError, first_problem

FORMAT_VERSION = 1
MAX_TEXT_FILE_MB = 500
_HASHED_BLOCK_BYTES = 64 << 20
_PARTIAL = ".partial-"
_LONGEST_WRITE_SECONDS = 600
_THIS_PROCESS = secrets.token_hex(4)  # in a container, a killed process may have had the same pid
REMAKE = "Restore it, or delete it so that it is made again; then run the command again."


class DamagedFileError(UserError):
    def __init__(self, path: Path, cause: object, advice: str = REMAKE) -> None:
        super().__init__(f"{path} is damaged ({cause}). {advice}")


@contextmanager
def partial_folder(parent: Path) -> Iterator[Path]:
    """A temporary folder, which `remove_partials` deletes if this process is killed."""
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f"{_PARTIAL}{os.getpid()}-{_THIS_PROCESS}-", dir=parent) as folder:
        yield Path(folder)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` only if the block succeeds."""
    path = Path(os.path.realpath(path)) if path.is_symlink() else path  # a link stays, and leads to the new content
    # A folder, because safetensors puts a temporary file of its own beside its target.
    with partial_folder(path.parent) as folder:
        partial = folder / path.name
        partial.touch()
        usual_mode = (path if path.exists() else partial).stat().st_mode
        try:
            yield partial
        except SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from error
        partial.chmod(usual_mode)
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)


def abandoned_partials(folder: Path) -> Iterator[Path]:
    """Those whose writer does not run on this machine."""
    for partial in folder.glob(f"{_PARTIAL}*"):
        if named := re.match(rf"{re.escape(_PARTIAL)}([0-9]+)-", partial.name):
            writer = int(named[1])
            if not (_THIS_PROCESS in partial.name if writer == os.getpid() else psutil.pid_exists(writer)):
                yield partial


def remove_partials(folder: Path, is_shared: bool = False) -> None:
    """Delete what killed writers left behind. In a folder that other machines may be writing to, only what is old."""
    for partial in abandoned_partials(folder):
        with suppress(OSError):
            if not is_shared or time.time() - partial.stat().st_mtime > _LONGEST_WRITE_SECONDS:
                shutil.rmtree(partial)


def json_bytes(value: Any) -> bytes:
    return (json.dumps(value, indent=1) + "\n").encode()


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, json_bytes(value))


def write_bytes(path: Path, content: bytes) -> None:
    try:
        with replacing(path) as partial:
            partial.write_bytes(content)
    except OSError as error:  # which names no file, or the temporary one
        raise OSError(error.errno, error.strerror, str(path)) from error


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_TEXT_FILE_MB * 1e6:
        raise UserError(
            f"{path} is over the limit of {MAX_TEXT_FILE_MB} MB for a text file. Check the path, or split it."
        )
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error


def lines_of(text: str) -> Iterator[str]:
    """With their line ends, one at a time. `io.StringIO` would copy the text at four bytes a character."""
    return (line[0] for line in re.finditer(r"[^\n]*\n|[^\n]+", text))


def file_sha256(path: Path) -> str:
    """`hashlib.file_digest` reads small blocks, and in a thread it would wait for the interpreter's lock after each."""
    digest, block = hashlib.sha256(), memoryview(bytearray(min(path.stat().st_size + 1, _HASHED_BLOCK_BYTES)))
    with path.open("rb", buffering=0) as file:
        while count := file.readinto(block):
            digest.update(block[:count])
    return digest.hexdigest()


def key_of(value: Any) -> str:
    """A short, stable name for a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


class Document(BaseModel):
    """A stored JSON value with a format version: a file of its own, or the header of a tensor file."""

    damage_advice: ClassVar[str] = REMAKE  # never one that would lose what cannot be made again

    format_version: int = FORMAT_VERSION

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(path.read_bytes(), path)

    @classmethod
    def read_or_new(cls, path: Path) -> Self:
        return cls.read(path) if path.exists() else cls()

    def write(self, path: Path) -> None:
        write_json(path, self.model_dump(mode="json"))

    @classmethod
    def parse(cls, text: str | bytes, path: Path) -> Self:
        try:
            value = json.loads(text)
            version = Document.model_validate(value).format_version
            if version > (newest := cls.model_fields["format_version"].default):
                raise UserError(
                    f"{path} has format version {version}, and this release reads up to version "
                    f"{newest}. Upgrade the package to open it."
                )
            return cls.model_validate(value)
        except ValidationError as error:
            raise DamagedFileError(path, first_problem(error), cls.damage_advice) from error
        except (ValueError, RecursionError) as error:
            raise DamagedFileError(path, error, cls.damage_advice) from error
