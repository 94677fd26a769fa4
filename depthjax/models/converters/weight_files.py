"""Reads pretrained weights from a file or the Hugging Face Hub, without running pickled code."""

import re
from pathlib import Path

import numpy as np
import safetensors.numpy

from depthjax.errors import DamagedFileError, DepthjaxError, MissingFileError, WeightsError
from depthjax.models.converters.torch_file import read_torch_file

_HUB_NAME_PATTERN = re.compile(r"[\w-]+/[\w.-]+(@[\w.-]+)?")
_HUB_FILE_NAME = "model.safetensors"
_FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".tar")
# The commits with which the results in docs/results.md were measured.
_PINNED_REVISIONS = {
    "timm/densenet121.tv_in1k": "f0d0f2698a02cb133b09d48396db6e1e46fe9f3b",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "timm/resnext50_32x4d.a1h_in1k": "cc736cb0940158d05966023116d90fca4c38dae3",
}


def read_weights(source: str) -> dict[str, np.ndarray]:
    """Returns a checkpoint's tensors by name.

    Args:
        source: A .safetensors or PyTorch file, or OWNER/NAME[@REVISION] on the Hugging Face Hub.
    """
    path = Path(source).expanduser()
    if not path.is_file():
        if path.suffix in _FILE_SUFFIXES or not _HUB_NAME_PATTERN.fullmatch(source):
            raise MissingFileError(f"The weights file '{source}' does not exist.")
        path = _download_weights(source)
    try:
        if path.suffix == ".safetensors":
            return safetensors.numpy.load_file(path)
        return read_torch_file(path)
    except Exception as error:  # decoders raise every kind of exception on damaged bytes
        error_class = type(error) if isinstance(error, DepthjaxError) else DamagedFileError
        raise error_class(f"Cannot read the weights in {path}: {error}") from error


def _download_weights(source: str) -> Path:
    import huggingface_hub

    name, _, revision = source.partition("@")
    revision = revision or _PINNED_REVISIONS.get(name, "main")
    cached_path = huggingface_hub.try_to_load_from_cache(name, _HUB_FILE_NAME, revision=revision)
    if isinstance(cached_path, str):
        return Path(cached_path)
    try:
        return Path(huggingface_hub.hf_hub_download(name, _HUB_FILE_NAME, revision=revision))
    except Exception as error:  # the Hub's errors share no base class with its HTTP client's
        raise WeightsError(
            f"Cannot download the weights {source} from huggingface.co "
            f"({_format_root_cause(error)}). Download its {_HUB_FILE_NAME} elsewhere and pass "
            "--config.model.weights=FILE."
        ) from error


def _format_root_cause(error: BaseException) -> str:
    """Returns the innermost exception on one line. The Hub client wraps it in generic advice."""
    if error.__cause__:
        return _format_root_cause(error.__cause__)
    return f"{type(error).__name__}: {' '.join(str(error).split())}"
