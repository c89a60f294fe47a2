"""Pretrained models from Hugging Face or a folder. Importing this loads neither torch nor transformers."""

import atexit
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from threading import Thread
from typing import Any, TypeVar

from pipeline.data.errors import UserError

TIMEOUT_SECONDS = 10
MODEL_OPTIONS = {"dtype": "float32", "trust_remote_code": False}
SETTINGS_FILES = ["*.json", "*.txt", "*.model", "*.jinja"]  # configuration, tokeniser, processor and chat template
_WEIGHT_FILES = ("model*.safetensors*", "pytorch_model*.bin*")  # a model's weights are the first kind that it has
_REPORT_EVERY_SECONDS = 0.2
_Loaded = TypeVar("_Loaded")
log = logging.getLogger(__name__)

# While weights are downloaded, it is given the model's name, the bytes so far and the bytes in all.
DownloadWatcher = Callable[[str, int, int], object]
download_watcher: ContextVar[DownloadWatcher | None] = ContextVar("download_watcher", default=None)


class UnavailableError(UserError):
    """Why a model cannot be had. A caller adds the model's name, and the option that chooses another."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy

    def about(self, name: object, alternative: str = "") -> UserError:
        return UserError(f"Cannot load {name}: {self.cause}.\n{self.remedy}{alternative and ', or '}{alternative}.")


def is_out_of_memory(error: BaseException) -> bool:
    """torch reports a failed allocation or memory map as a RuntimeError with the system's words in it."""
    return isinstance(error, MemoryError) or "allocate memory" in str(error) or "out of memory" in str(error)


def loading_problem(error: BaseException, remedy: str) -> UnavailableError:
    """For an error in reading a model's files. `remedy` is for when the files themselves may be at fault."""
    if is_out_of_memory(error):
        return UnavailableError("there is too little free memory", "Free some and run the command again")
    return UnavailableError((str(error).strip() or type(error).__name__).splitlines()[0].rstrip("."), remedy)


def _download_problem(repository: str, error: BaseException) -> tuple[str, str]:
    from huggingface_hub import constants, errors

    page = f"{constants.ENDPOINT}/{repository}"
    match error:
        case errors.HFValidationError():
            return "there is no such folder, and it is not a model's name on the hub", "Check the name"
        case errors.OfflineModeIsEnabled():
            return "it is not downloaded yet, and HF_HUB_OFFLINE is set", "Unset that"
        case errors.GatedRepoError():
            return "it is a gated model", f"Ask for access at {page} and run `hf auth login`"
        case errors.RepositoryNotFoundError():
            remedy = "Check the name, run `hf auth login` if the model is private"
            return f"there is no such folder, and no public model at {page}", remedy
        case errors.RevisionNotFoundError():
            return f"{page} does not have the commit that is needed", "Check the commit"
        case errors.EntryNotFoundError() if isinstance(error, errors.HfHubHTTPError):
            return f"{page} holds no model in transformers' format", "Check the name"
        case errors.HfHubHTTPError() if error.response.status_code in (401, 403):
            return (
                f"{page} refuses access (HTTP {error.response.status_code})",
                "Check your token with `hf auth whoami`",
            )
        case errors.HfHubHTTPError():
            return f"{page} answers with HTTP {error.response.status_code}", "Try again later"
        case OSError() if error.errno and not isinstance(error, ConnectionError | TimeoutError):
            return f"cannot write to {constants.HF_HUB_CACHE} ({error.strerror})", "Put that right"
    return f"no answer from {page} ({type(error).__name__})", "Check the connection"


@contextmanager
def _asking_hub(repository: str) -> Iterator[None]:
    """Every request to the hub is made within this block, which reports no usage and explains failures."""
    from huggingface_hub import constants

    with _log_errors_only("huggingface_hub"), ExitStack() as restore:
        restore.callback(setattr, constants, "HF_HUB_DISABLE_TELEMETRY", constants.HF_HUB_DISABLE_TELEMETRY)
        constants.HF_HUB_DISABLE_TELEMETRY = True
        try:
            yield
        except Exception as error:  # the client raises errors of several libraries
            raise UnavailableError(*_download_problem(repository, error)) from error


def download(repository: str, revision: str | None, patterns: Sequence[str], dry_run: bool = False) -> Any:
    """The snapshot's folder; with `dry_run`, a record of each file."""
    import huggingface_hub as hub

    shows_bars = not (dry_run or download_watcher.get()) and log.isEnabledFor(logging.INFO) and sys.stderr.isatty()
    with _asking_hub(repository), ExitStack() if shows_bars else _without_hub_progress_bars():
        # Without this first request, a client that cannot reach the hub retries for half a minute a file.
        url = hub.hf_hub_url(repository, "config.json", revision=revision)
        hub.get_hf_file_metadata(url, timeout=TIMEOUT_SECONDS)
        options: dict[str, Any] = {"allow_patterns": list(patterns), "ignore_patterns": "*/*", "dry_run": dry_run}
        return hub.snapshot_download(repository, revision=revision, **options)


class _CountedDownload(Thread):
    """Fetches files and counts their bytes. Unlike the client's own threads, it does not keep the process alive."""

    def __init__(self, repository: str, snapshot: Path, sizes: dict[str, int]) -> None:
        super().__init__(daemon=True)
        self.repository, self.snapshot, self.sizes = repository, snapshot, sizes
        self.bytes_so_far = dict.fromkeys(sizes, 0)
        self.error: Exception | None = None

    def run(self) -> None:
        from huggingface_hub import constants, hf_hub_download

        # The client deletes its unfinished file when it fails, but not when the process ends beneath it.
        atexit.register(self._remove_unfinished, kept=self._unfinished())
        try:
            for name, size in self.sizes.items():
                constants.HF_HUB_DISABLE_TELEMETRY = True  # also once its watcher has left `_asking_hub`
                hf_hub_download(self.repository, name, revision=self.snapshot.name, tqdm_class=self._counter(name))
                self.bytes_so_far[name] = size
        except Exception as error:
            self.error = error
        finally:
            atexit.unregister(self._remove_unfinished)

    def _counter(self, name: str) -> Any:
        from huggingface_hub.utils import tqdm

        bytes_so_far, size = self.bytes_so_far, self.sizes[name]

        class Counter(tqdm):
            def __init__(self, **options: Any) -> None:
                super().__init__(**options | {"disable": True})

            def update(self, n: float | None = 1) -> None:
                self.n += int(n or 0)
                # A file may have two bars, for what has arrived and for what is written. The further one counts.
                bytes_so_far[name] = min(size, max(bytes_so_far[name], self.n))

        return Counter

    def _unfinished(self) -> set[Path]:
        return set(self.snapshot.parents[1].glob("blobs/*.incomplete"))

    def _remove_unfinished(self, kept: set[Path]) -> None:
        for path in self._unfinished() - kept:
            path.unlink(missing_ok=True)


_counted_downloads: dict[tuple[Path, str], _CountedDownload] = {}


def _download_watched(repository: str, snapshot: Path, pattern: str, watcher: DownloadWatcher) -> None:
    """The watcher is called in this thread. If it raises, the download goes on, and the next call follows it again."""
    running = _counted_downloads.get((snapshot, pattern))
    if not (running and running.is_alive()):
        files = download(repository, snapshot.name, [pattern], dry_run=True)
        if not (sizes := {file.filename: file.file_size for file in files if file.will_download}):
            return
        running = _counted_downloads[snapshot, pattern] = _CountedDownload(repository, snapshot, sizes)
    total_bytes = sum(running.sizes.values())
    with _asking_hub(repository):
        if running.ident is None:
            running.start()
        while running.is_alive():
            watcher(repository, sum(running.bytes_so_far.values()), total_bytes)
            running.join(_REPORT_EVERY_SECONDS)
        if running.error:
            raise running.error
    watcher(repository, total_bytes, total_bytes)


def download_bytes(repository: str, revision: str | None) -> int:
    """What `model_folder` would fetch."""
    for pattern in _WEIGHT_FILES:
        files = download(repository, revision, [*SETTINGS_FILES, pattern], dry_run=True)
        if any(file.filename.endswith((".safetensors", ".bin")) for file in files):
            break
    return sum(file.file_size for file in files if file.will_download)


def cached_folder(name: str, revision: str | None = None) -> Path | None:
    """A model's own folder, or what has been downloaded of a commit: by default, of the one last fetched."""
    if Path(name).is_dir():
        return Path(name).absolute()
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # not a repository's name
        if isinstance(path := try_to_load_from_cache(name, "config.json", revision=revision), str):
            return Path(path).parent
    return None


def cached_revision(name: str) -> str | None:
    """The commit that a repository is loaded at; None for a folder, and before the first download."""
    folder = None if Path(name).is_dir() else cached_folder(name)
    return folder.name if folder else None


def weight_files_in(folder: Path) -> list[Path]:
    """Empty unless all are there: a stopped download may have left only some of the shards."""
    files = next(filter(None, (sorted(folder.glob(pattern)) for pattern in _WEIGHT_FILES)), [])
    shards = [path for path in files if "-of-" in path.name]
    has_index = any(path.name.endswith(".index.json") for path in files)
    is_whole = len(shards) == int(shards[0].stem.rpartition("-")[2]) and has_index if shards else not has_index
    return files if is_whole else []


def settings_folder(name: str, revision: str | None = None, needs: Sequence[str] = ()) -> Path:
    """A model's folder, perhaps without its weights yet. The hub is asked only if the cache lacks a needed file."""
    folder = cached_folder(name, revision)
    if folder and (Path(name).is_dir() or all(any(folder.glob(pattern)) for pattern in needs)):
        return folder
    return Path(download(name, revision, SETTINGS_FILES))


def model_folder(name: str, revision: str | None = None, needs: Sequence[str] = ()) -> Path:
    """Likewise, with the weights."""
    folder = settings_folder(name, revision, needs)
    if not (Path(name).is_dir() or weight_files_in(folder)):
        log.info(f"Downloading {name}.")
        for pattern in _WEIGHT_FILES:
            if watcher := download_watcher.get():
                _download_watched(name, folder, pattern, watcher)
            if weight_files_in(Path(download(name, folder.name, [pattern]))):
                break
    return folder


@dataclass(frozen=True)
class Source:
    """A model's files. Its weights are downloaded last, so that a model of the wrong kind is refused at once."""

    name: str
    folder: Path
    config: Any = None

    def read(self, reader: Any) -> Any:
        """A tokeniser or a processor."""
        read = reader.from_pretrained(self.folder, trust_remote_code=False)
        if not getattr(read, "tokenizer", read).tokenize("video"):  # without its files, transformers makes an empty one
            raise ValueError("its tokeniser is missing.")
        return read

    def vision_language_processor(self) -> Any:
        from transformers import AutoProcessor
        from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES as FAMILIES

        processor = self.read(AutoProcessor) if self.config.model_type in FAMILIES else None
        if not hasattr(processor, "video_processor"):
            raise UserError(
                f"{self.name} is a {self.config.model_type} model, which reads no video.\n"
                "Give a video-language model, such as SmolVLM2, Qwen-VL, LLaVA-OneVision or InternVL."
            )
        return processor

    def weights(self, architecture: Any, optional: str = "", **options: Any) -> Any:
        """`optional` names a part that is left out if it has no weights, as a classifier's pooler has none."""
        model_folder(self.name, self.folder.name)
        options |= MODEL_OPTIONS | {"config": self.config, "output_loading_info": True}
        with quiet_transformers():
            model, report = architecture.from_pretrained(self.folder, **options)
        for part in {key.partition(".")[0] for key in report["missing_keys"]}:  # transformers has made them random
            if part != optional:
                raise ValueError("some of its weights are missing.")
            setattr(model, part, None)
        return model


def load_pretrained(name: str, flag: str, read: Callable[[Source], _Loaded], revision: str | None = None) -> _Loaded:
    """What `read` makes of a folder, the cache or a download. `flag` is the option that names the model."""
    import transformers

    def attempt(folder: Path) -> _Loaded:
        try:
            with quiet_transformers():
                config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
                return read(Source(name, folder, config))
        except UserError:
            raise
        except Exception as error:  # each library fails in its own way, and tokenizers with a bare Exception
            raise loading_problem(error, "Check its files") from error

    try:
        try:
            return attempt(settings_folder(name, revision))
        except UnavailableError as error:
            if Path(name).is_dir() or not cached_folder(name, revision) or is_out_of_memory(error.__cause__ or error):
                raise
            with suppress(UnavailableError):  # a stopped download may have left out some of the small files
                return attempt(Path(download(name, revision, SETTINGS_FILES)))
            raise
    except UnavailableError as error:
        raise error.about(name, f"pass {flag} FOLDER") from error


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Without transformers' advice and progress bars, whose settings are the caller's and are put back."""
    from transformers.utils import logging as settings

    with _log_errors_only("transformers"), ExitStack() as restore:
        silent = settings.set_tqdm_hook(lambda _, args, options: settings.EmptyTqdm(*args, **options))
        restore.callback(settings.set_tqdm_hook, silent)
        yield


@contextmanager
def _log_errors_only(library: str) -> Iterator[None]:
    __import__(f"{library}.utils.logging")  # which sets the level once
    logger = logging.getLogger(library)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _without_hub_progress_bars() -> Any:
    from huggingface_hub import utils

    return ExitStack() if utils.are_progress_bars_disabled() else utils.disable_progress_bars()
