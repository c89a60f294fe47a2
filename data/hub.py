"""Whether Hugging Face answers. Without this check its client retries for half a minute a file."""

TIMEOUT_SECONDS = 10


def hub_problem(repository: str) -> str | None:
    """Why the repository cannot be had now, if it cannot."""
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(repository, "config.json"), timeout=TIMEOUT_SECONDS)
    except Exception as error:  # the client raises errors of several libraries
        return f"{constants.ENDPOINT}/{repository} ({type(error).__name__})"
    return None
