"""Pretrained models from Hugging Face or a folder. Importing this loads neither torch nor transformers."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from data.errors import UserError

TIMEOUT_SECONDS = 10
MODEL_OPTIONS = {"dtype": "float32", "trust_remote_code": False}


def hub_problem(repository: str) -> str | None:
    """Why the repository cannot be had now, if it cannot. Without this, the client retries for half a minute a file."""
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(repository, "config.json"), timeout=TIMEOUT_SECONDS)
    except Exception as error:  # the client raises errors of several libraries
        return f"{constants.ENDPOINT}/{repository} ({type(error).__name__})"
    return None


def cached_revision(name: str) -> str | None:
    """The commit that a repository was last loaded at; None for a folder."""
    from huggingface_hub import try_to_load_from_cache

    path = None if Path(name).is_dir() else try_to_load_from_cache(name, "config.json")
    return Path(path).parent.name if isinstance(path, str) else None


@dataclass(frozen=True)
class Source:
    name: str
    options: dict[str, Any]  # for every `from_pretrained`
    config: Any

    def weights(self, architecture: Any) -> Any:
        options = MODEL_OPTIONS | self.options
        model, report = architecture.from_pretrained(self.name, config=self.config, output_loading_info=True, **options)
        if report["missing_keys"]:  # transformers would fill them with random values
            raise ValueError("some of its weights are missing.")
        return model


@contextmanager
def loading(name: str, flag: str, model_type: str | None = None, revision: str | None = None) -> Iterator[Source]:
    """Whatever goes wrong in the block becomes a message that names the model, and the flag that chooses it."""
    import transformers
    from huggingface_hub.errors import StrictDataclassError

    transformers.utils.logging.disable_progress_bar()
    problem = None if Path(name).is_dir() else hub_problem(name)
    options = {"local_files_only": bool(problem), "trust_remote_code": False, "revision": revision}
    try:
        config = transformers.AutoConfig.from_pretrained(name, **options)
        if model_type not in (None, config.model_type):
            raise UserError(f"{name} is a {config.model_type} model, and {flag} takes one of the {model_type} family.")
        yield Source(name, options, config)
    except (OSError, ValueError, RuntimeError, ImportError, SafetensorError, StrictDataclassError) as error:
        cause = f"no answer from {problem}." if problem else str(error).splitlines()[0]
        raise UserError(
            f"Cannot load {name}: {cause}\nCheck the name and the connection to huggingface.co, or pass {flag} FOLDER."
        ) from error
