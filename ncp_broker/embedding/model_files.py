"""Locating the embedding model in the Hugging Face cache, and downloading it."""

import os
from pathlib import Path

MODEL_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
# The revision is pinned, because stored vectors are comparable only with those from identical weights.
MODEL_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
TOKENIZER_FILE_NAME = "tokenizer.json"
WEIGHTS_FILE_NAME = "onnx/model_quantized.onnx"
MODEL_FILE_NAMES = (TOKENIZER_FILE_NAME, WEIGHTS_FILE_NAME)

_BYTES_BY_FILE_NAME = {TOKENIZER_FILE_NAME: 711_661, WEIGHTS_FILE_NAME: 22_972_370}
_TIMEOUT_VARIABLES = ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT")
_MAX_TIMEOUT_SECONDS = 3600  # the HTTP client raises OverflowError for more than 2**31 milliseconds


def locate_model_directory(location_file: Path, *, download: bool) -> Path | None:
    """Return the model's directory, or None if it is not cached and `download` is false.

    The directory is recorded in `location_file`, because hosts differ in the HF_HOME that they pass to the broker.
    """
    if location_file.is_file():
        recorded_directory = Path(os.fsdecode(location_file.read_bytes()))
        if recorded_directory.name == MODEL_REVISION and all(
            _is_complete_file(recorded_directory / name, name) for name in MODEL_FILE_NAMES
        ):
            return recorded_directory
    _configure_hub_client()
    from huggingface_hub import try_to_load_from_cache

    paths = {name: try_to_load_from_cache(MODEL_REPOSITORY, name, revision=MODEL_REVISION) for name in MODEL_FILE_NAMES}
    incomplete_names = [name for name, path in paths.items() if not _is_complete_file(path, name)]
    if not incomplete_names:
        model_directory = Path(str(paths[TOKENIZER_FILE_NAME])).parent
    elif download:
        model_directory = _download_model(truncated_names={name for name in incomplete_names if paths[name]})
    else:
        return None
    location_file.write_bytes(os.fsencode(model_directory))
    return model_directory


def _is_complete_file(path: object, file_name: str) -> bool:
    """Check the size of a cached file, which a power failure or a full disk may have truncated."""
    if not isinstance(path, str | Path):  # the hub client returns None or a sentinel for a file that is not cached
        return False
    return Path(path).is_file() and Path(path).stat().st_size == _BYTES_BY_FILE_NAME[file_name]


def _configure_hub_client() -> None:
    """Disable telemetry and cap the timeouts. `huggingface_hub` reads these variables when it is imported."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    for name in _TIMEOUT_VARIABLES:
        if name in os.environ:
            os.environ[name] = str(min(int(os.environ[name]), _MAX_TIMEOUT_SECONDS))


def _download_model(truncated_names: set[str]) -> Path:
    """Download the missing files, replace those in `truncated_names`, and return the model's directory."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    # Without a network this request fails at once, whereas a download would retry for half a minute.
    get_hf_file_metadata(hf_hub_url(MODEL_REPOSITORY, TOKENIZER_FILE_NAME, revision=MODEL_REVISION), token=False)
    paths = {
        name: hf_hub_download(
            MODEL_REPOSITORY, name, revision=MODEL_REVISION, token=False, force_download=name in truncated_names
        )
        for name in MODEL_FILE_NAMES
    }
    return Path(paths[TOKENIZER_FILE_NAME]).parent
