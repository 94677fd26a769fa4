"""Turns a failed import in the runtime distribution into an error that says what to install."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from depthjax.errors import MissingDependencyError

# The formats that need several packages, by the module that their reader imports first.
_PACKAGES_BY_MODULE = {"scipy": "scipy h5py", "tifffile": "tifffile imagecodecs"}


def format_install_hint(error: ModuleNotFoundError) -> str:
    """Returns the text that follows "needs" in an error message, with the pip command."""
    module = (error.name or "").partition(".")[0]
    packages = _PACKAGES_BY_MODULE.get(module, module)
    return f"a package that is not installed: `pip install {packages}`"


@contextmanager
def require_writer_package(file_name: str) -> Iterator[None]:
    """Raises `MissingDependencyError` if the block cannot import what writes `file_name`."""
    try:
        yield
    except ModuleNotFoundError as error:
        hint = format_install_hint(error)
        raise MissingDependencyError(f"Writing {file_name} needs {hint}.") from error


@contextmanager
def require_full_package(operation: str) -> Iterator[None]:
    """Raises `MissingDependencyError` if an import in the block fails and JAX is not installed."""
    try:
        yield
    except ModuleNotFoundError as error:
        if find_spec("jax"):
            raise
        raise MissingDependencyError(
            f"{operation} needs the full depthjax package, and this is the runtime. Run `pip "
            "uninstall depthjax-runtime`, and install the repository without #subdirectory=runtime."
        ) from error
