"""Where weight files come from: a folder, the cache, their publisher or the Hugging Face hub."""

import hashlib
import http.client
import urllib.request
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_path

from pipeline.data import hub
from pipeline.data.catalogue import HashedFile
from pipeline.data.errors import UserError
from pipeline.data.files import file_sha256, key_of, remove_partials, replacing, write_bytes

# Given a file's name and size in bytes, opens a display and yields a function that takes the bytes so far.
ShowDownload = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]
_MODEL_SETTINGS = ("config.json", "*processor_config.json", "chat_template*")  # those that bear on its rows
_CACHE = "video-dialogue-pipeline"
_NOT_DOWNLOADED = HashedFile(path="", stamp=(0, 0, 0), sha256="0")


@dataclass(frozen=True)
class PublishedFile:
    """It is checked by the start of its SHA-256, its git object id or, failing those, a test of its contents."""

    url: str
    sha256: str = ""
    git_blob: str = ""
    validate: Callable[[Path], bool] | None = None
    timeout_seconds: float | None = None  # by default, the hub's

    def __post_init__(self) -> None:
        if not (self.sha256 or self.git_blob or self.validate):
            raise UserError(f"Give PublishedFile the sha256 of {self.url}.")

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def is_genuine(self, path: Path) -> bool:
        if self.git_blob:
            content = path.read_bytes()
            return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest() == self.git_blob
        return self.validate(path) if self.validate else file_sha256(path).startswith(self.sha256)


@dataclass(frozen=True)
class HubModel:
    """A repository's model.safetensors, with its settings beside it."""

    repository: str
    commit: str | None = None
    needs: tuple[str, ...] = ()  # other files than config.json

    @property
    def name(self) -> str:
        return f"{self.repository.partition('/')[2]}/model.safetensors"


WeightSource = PublishedFile | HubModel | Path


def read_state(path: Path) -> dict[str, Any]:
    """The publishers' files are in PyTorch's format; `weights_only` keeps one from running code."""
    import torch

    return dict(torch.load(path, map_location="cpu", weights_only=True))


@dataclass
class WeightFinder:
    known: dict[str, HashedFile]  # files hashed before, by path; updated in place
    show_download: ShowDownload
    skipped: dict[str, int | None] | None = (
        None  # in a dry run: what would be downloaded, with its bytes if they are told
    )

    def find(self, source: WeightSource, folder: Path | None, sha256: str | None = None) -> HashedFile:
        """The file in `folder`, else the publisher's. With `sha256`, that very file, wherever it was seen."""
        if file := self.find_here(source, folder, sha256):
            return file
        if not (path := self._from_its_source(source)):
            return _NOT_DOWNLOADED
        if sha256 not in (None, self.hashed(path).sha256):
            raise UserError(
                f"These features need the {source.name} whose SHA-256 starts with {str(sha256)[:12]}, which is "
                "not the published one.\nPass --weights DIR with the folder that holds it."
            )
        return self.hashed(path)

    def find_here(self, source: WeightSource, folder: Path | None, sha256: str | None = None) -> HashedFile | None:
        """Likewise, without a download."""
        places = [folder.absolute() / source.name] if folder else []
        places += [Path(file.path) for file in self.known.values() if file.sha256 == sha256]
        places += [user_cache_path(_CACHE) / source.name] if sha256 else []
        files = (self.hashed(place) for place in places if place.is_file())
        return next((file for file in files if sha256 in (None, file.sha256)), None)

    def model_files(self, name: str, revision: str | None = None) -> list[HashedFile]:
        """The settings and weights of a model that a user names. Empty, if it has no processor for pictures."""
        needs = _MODEL_SETTINGS[1:2]
        try:
            if self.skips(name, revision):
                return [_NOT_DOWNLOADED]
            if not any((folder := hub.settings_folder(name, revision, needs)).glob(needs[0])):
                return []
            weights = hub.weight_files_in(hub.model_folder(name, folder.name))
        except hub.UnavailableError as error:
            raise error.about(name, "give the model's folder") from error
        settings = [path for pattern in _MODEL_SETTINGS for path in sorted(folder.glob(pattern))]
        return [self.hashed(path) for path in settings + weights] if weights else []

    def skips(self, name: str, revision: str | None) -> bool:
        """Whether this is a dry run, and the model is not downloaded."""
        if self.skipped is None or ((folder := hub.cached_folder(name, revision)) and hub.weight_files_in(folder)):
            return False
        self.skipped[name] = None
        with suppress(hub.UnavailableError):
            self.skipped[name] = hub.download_bytes(name, revision)
        return True

    def hashed(self, path: Path) -> HashedFile:
        self.known[str(path)] = HashedFile.of(path, self.known.get(str(path)))
        return self.known[str(path)]

    def _from_its_source(self, source: WeightSource) -> Path | None:
        if isinstance(source, PublishedFile):
            return self._from_publisher(source)
        if isinstance(source, Path):
            if not source.is_file():
                raise UserError(f"There is no weight file {source}. Put it there, or pass --weights DIR.")
            return source.absolute()
        if self.skips(source.repository, source.commit):
            return None
        try:
            return hub.model_folder(source.repository, source.commit, source.needs) / "model.safetensors"
        except hub.UnavailableError as error:
            raise error.about(
                source.name, "put it with its config.json under a folder and pass --weights DIR"
            ) from error

    def _from_publisher(self, source: PublishedFile) -> Path | None:
        path = user_cache_path(_CACHE, ensure_exists=True) / source.name
        with FileLock(path.parent / ".lock"):
            # A record names a cached file's source, and its SHA-256 as it passed the check, so that any change shows.
            origin = key_of([source.url, source.sha256, source.git_blob])
            if (record := path.with_name(f"{path.name}.checked")).exists() and origin not in record.read_text():
                path, record = (file.with_name(f"{origin}-{file.name}") for file in (path, record))  # a namesake's
            if path.exists() and record.exists() and record.read_text() == f"{origin} {self.hashed(path).sha256}":
                return path
            has_changed = record.exists() and source.validate  # which a look at the contents may miss
            if has_changed or not (path.exists() and source.is_genuine(path)):
                if self.skipped is not None:
                    self.skipped[source.url] = _stated_bytes(source.url)
                    return None
                remove_partials(path.parent)
                try:
                    self._download(source, path)
                except (OSError, http.client.HTTPException, ValueError) as error:
                    raise UserError(
                        f"Cannot download {source.name} from {source.url} ({getattr(error, 'reason', error)}).\n"
                        "Try again, or put the file in a folder and pass --weights DIR, "
                        "or use --features light or siglip."
                    ) from error
            write_bytes(record, f"{origin} {self.hashed(path).sha256}".encode())
        return path

    def _download(self, source: PublishedFile, path: Path) -> None:
        """torch.hub's downloader has no timeout, and knows no other check than SHA-256."""
        timeout = source.timeout_seconds or hub.TIMEOUT_SECONDS
        with urllib.request.urlopen(source.url, timeout=timeout) as response, replacing(path) as partial:
            size = response.length or 0
            with partial.open("wb") as file, self.show_download(source.name, size) as advance:
                while block := response.read(1 << 18):
                    file.write(block)
                    advance(file.tell())
            if partial.stat().st_size < size:
                raise ValueError(f"cut off after {partial.stat().st_size:,} of {size:,} bytes")
            if not source.is_genuine(partial):
                wanted = "this network's weights" if source.validate else "the published checksum"
                raise ValueError(f"what arrived does not have {wanted}")


def _stated_bytes(url: str) -> int | None:
    with (
        suppress(OSError, http.client.HTTPException),
        urllib.request.urlopen(url, timeout=hub.TIMEOUT_SECONDS) as reply,
    ):
        return reply.length  # the body is never read
    return None
