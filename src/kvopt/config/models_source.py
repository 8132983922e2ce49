"""Finds a model's config: in a file, in the offline catalogue, or on the Hugging Face Hub."""

import os
import re
from pathlib import Path
from typing import Any

from kvopt.config.documents import read_json
from kvopt.errors import InputError, suggestion

_CATALOGUE = Path(__file__).with_name("models_catalogue.json")
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(?<!\.json)", re.ASCII)


def catalogue() -> dict[str, Any]:
    """For each name, the fields of the published config.json that bear on the cache."""
    configs: dict[str, Any] = read_json(_CATALOGUE)
    return configs


def find_config(model: str) -> Any:
    configs = catalogue()
    name = model.strip().lower()
    if name in configs:
        return configs[name]
    path = os.path.expanduser(model)  # noqa: PTH111 (Path's raises for an unknown user)
    if os.path.isdir(path):  # noqa: PTH112 (Path's raises for a name that is too long)
        return _read_config(Path(path, "config.json"))
    if os.path.exists(path):  # noqa: PTH110
        return _read_config(Path(path))
    hint = suggestion(name.rpartition("/")[2], configs)
    if _HUB_ID.fullmatch(model):
        return _read_config(_download_config(model, hint))
    raise InputError(
        f"unknown model {model!r}: give the path of a config.json, a Hugging Face id such as "
        f"Qwen/Qwen3-8B, or one of {', '.join(configs)}; or use --bytes-per-token{hint}"
    )


def _read_config(path: Path) -> Any:
    # transformers writes Infinity, as in the time_step_limit of Mamba models.
    return read_json(path, finite=False)


def _download_config(model: str, hint: str) -> Path:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(model, "config.json"))
    except Exception as error:  # the Hub's client lets those of its HTTP library through
        if isinstance(error, errors.GatedRepoError):
            cause = "it is gated: accept its licence and set HF_TOKEN"
        elif isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
            cause = "there is no such model, or it is private and HF_TOKEN is not set"
        else:
            cause = str(error).strip().partition("\n")[0].partition(". ")[0]
        raise InputError(
            f"{model} is not a file, and its config.json cannot be fetched from Hugging Face "
            f"({cause}); give the path of a config.json, a catalogue name or --bytes-per-token"
            f"{hint}"
        ) from error
