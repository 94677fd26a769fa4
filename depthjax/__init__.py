"""Human action recognition in depth video. Public names are imported lazily, on first use."""

import importlib
from typing import TYPE_CHECKING, Any

from depthjax import errors as errors
from depthjax.utils.optional_dependencies import require_full_package

if TYPE_CHECKING:
    from depthjax.configs import load_config as load_config
    from depthjax.detection.detector import DetectorConfig as DetectorConfig
    from depthjax.errors import DepthjaxError as DepthjaxError
    from depthjax.errors import NobodyError as NobodyError
    from depthjax.evaluation.api import evaluate as evaluate
    from depthjax.experiments.api import train as train
    from depthjax.exporting.api import export as export
    from depthjax.inference.recognizer import load as load
    from depthjax.io.cameras.camera import Camera as Camera
    from depthjax.io.sources import open_source as open_source
    from depthjax.io.sources import read_clip as read_clip
    from depthjax.io.sources import read_frames as read_frames
    from depthjax.io.video_writer import DepthVideoWriter as DepthVideoWriter
    from depthjax.ops.motion import temporal_motion_frames as temporal_motion_frames
    from depthjax.ops.projection import project as project
    from depthjax.ops.ranking import key_frames as key_frames
    from depthjax.ops.similarity import correlation_scores as correlation_scores
    from depthjax.ops.similarity import ssim_scores as ssim_scores
    from depthjax.streaming.config import ActionDetectorConfig as ActionDetectorConfig
    from depthjax.structures import JOINTS as JOINTS
    from depthjax.structures import DepthClip as DepthClip
    from depthjax.structures import DepthFrame as DepthFrame
    from depthjax.structures import Intrinsics as Intrinsics
    from depthjax.tracking.config import TrackerConfig as TrackerConfig
    from depthjax.tracking.people import find_people as find_people
    from depthjax.tracking.performers import remove_background as remove_background
    from depthjax.training.teaching import teach as teach

__version__ = "0.2.0"
_MODULES = {
    "ActionDetectorConfig": "streaming.config",
    "Camera": "io.cameras.camera",
    "DepthClip": "structures",
    "DepthFrame": "structures",
    "DepthVideoWriter": "io.video_writer",
    "DepthjaxError": "errors",
    "DetectorConfig": "detection.detector",
    "Intrinsics": "structures",
    "JOINTS": "structures",
    "NobodyError": "errors",
    "TrackerConfig": "tracking.config",
    "correlation_scores": "ops.similarity",
    "evaluate": "evaluation.api",
    "export": "exporting.api",
    "find_people": "tracking.people",
    "key_frames": "ops.ranking",
    "load": "inference.recognizer",
    "load_config": "configs",
    "open_source": "io.sources",
    "project": "ops.projection",
    "read_clip": "io.sources",
    "read_frames": "io.sources",
    "remove_background": "tracking.performers",
    "ssim_scores": "ops.similarity",
    "teach": "training.teaching",
    "temporal_motion_frames": "ops.motion",
    "train": "experiments.api",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'depthjax' has no attribute '{name}'")
    with require_full_package(f"depthjax.{name}"):
        return getattr(importlib.import_module(f"depthjax.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
