"""Exceptions for invalid input or environment. Each message names the cause and the remedy."""


class DepthjaxError(ValueError):
    """Base class of all errors that are caused by the input or the environment."""


class ArgumentError(DepthjaxError):
    """A function argument or a command-line flag is missing or invalid."""


class ConfigError(DepthjaxError):
    """A config file, field or value is invalid."""


class MissingDependencyError(DepthjaxError):
    """The operation needs a package that is not installed."""


class OutputPathError(DepthjaxError):
    """An output path is not writable, or writing to it would destroy another file."""


class MissingFileError(DepthjaxError):
    """An input file or directory does not exist or cannot be opened."""


class DamagedFileError(DepthjaxError):
    """A recording, run, export or weight file is truncated or corrupt."""


class UnsupportedFormatError(DepthjaxError):
    """A file has a format or an encoding that has no reader."""


class NewerFormatError(UnsupportedFormatError):
    """A run or an export is intact, but a later release wrote it."""


class SizeLimitError(DepthjaxError):
    """An input exceeds a documented size limit."""


class AmbiguousInputError(DepthjaxError):
    """An input has several interpretations, such as two depth topics or two axis orders."""


class InvalidDepthError(DepthjaxError):
    """The values are not depth, as in 8-bit, colorized or infrared images."""


class FrameShapeError(DepthjaxError):
    """A frame or a clip has the wrong rank, size or axis order."""


class TimestampError(DepthjaxError):
    """Frame timestamps are invalid or in the wrong unit."""


class EmptyClipError(DepthjaxError):
    """A clip or a stream has no frames, or no pixel with depth."""


class CameraError(DepthjaxError):
    """A camera is not connected, cannot be started, or has stopped delivering frames."""


class NobodyError(DepthjaxError):
    """A run that recognizes people received a clip in which no person was detected."""


class DatasetError(DepthjaxError):
    """A data set's layout, labels or split are invalid."""


class ManifestError(DatasetError):
    """A manifest has an invalid header, row or cell."""


class DataLeakageError(DatasetError):
    """A validation or test clip is also a training clip."""


class RunError(DepthjaxError):
    """A directory is not a run, or the run's state does not allow the operation."""


class RunMismatchError(RunError):
    """A stored run differs from the requested one in its config, code or data."""


class RunLockedError(RunError):
    """Another process holds the lock of the run directory."""


class UntrustedCodeError(RunError):
    """A run has a `method.py` that the user has not allowed to execute."""


class WeightsError(DepthjaxError):
    """Pretrained weights are unavailable, or do not match the model."""


class TrainingError(DepthjaxError):
    """Training cannot continue, as after NaN weights or a failed checkpoint write."""


class ExportError(DepthjaxError):
    """A run cannot be exported, or its export does not reproduce its predictions."""
