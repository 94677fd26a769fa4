"""The body model's three networks as functions of NumPy arrays, on either backend."""

import os
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt16

from depthjax.backends import JAX_BACKEND, Arrays, Backend, Graph, OnnxBackend
from depthjax.errors import MissingFileError

SHIPPED_WEIGHTS_PATH = Path(__file__).with_name("body.safetensors")
DETECTOR_INPUT_SHAPE = 96, 128  # rows and columns
ESTIMATOR_CROP_SIZE = 80  # pixels per side
POSE_CROP_SIZE = 64
POSE_BATCH_SIZE = 6  # the pose network is so small that call overhead dominates a single crop
INPUT_SHAPES: dict[str, list[tuple[int, ...]]] = {  # by network, without the batch axis
    "detector": [DETECTOR_INPUT_SHAPE],
    "estimator": [(ESTIMATOR_CROP_SIZE, ESTIMATOR_CROP_SIZE), (3,)],
    "pose": [(POSE_CROP_SIZE, POSE_CROP_SIZE), (3,)],
}

_DETECTOR = Graph(
    "detector",
    "depthjax.detection.jax_networks:run_detector",
    inputs=("frames",),
    outputs=("scores", "anchors", "boxes"),
    batch_size=1,
)
_ESTIMATOR = Graph(
    "estimator",
    "depthjax.detection.jax_networks:run_estimator",
    inputs=("crops", "anchors"),
    outputs=("present", "near", "far", "joints"),
    batch_size=1,
)
_POSE = Graph(
    "pose",
    "depthjax.detection.jax_networks:run_pose_network",
    inputs=("crops", "anchors"),
    outputs=("joints",),
    batch_size=POSE_BATCH_SIZE,
)
GRAPHS = _DETECTOR, _ESTIMATOR, _POSE


class DetectorOutput(NamedTuple):
    """The detector's output for each cell of 4 x 4 input pixels."""

    scores: Float[np.ndarray, "B h w"]  # logits, or -inf where a neighbor's is higher
    anchors: Float[np.ndarray, "B h w 3"]  # column, row and depth of a point on the trunk
    boxes: Float[np.ndarray, "B h w 4"]  # left, top, right and bottom


class EstimatorOutput(NamedTuple):
    """The estimator's output for each crop. The mask is the depth between `near` and `far`."""

    presence_logits: Float[np.ndarray, " B"]
    near: UInt16[np.ndarray, "B H W"]
    far: UInt16[np.ndarray, "B H W"]
    joints: Float[np.ndarray, "B J 3"]  # column, row and depth; NaN if out of view


@dataclass(frozen=True)
class BodyModel:
    """A set of body model weights, and the backend that runs them."""

    backend: Backend
    weights_path: Path | None = None  # None in an export, which has only the ONNX files

    @cached_property
    def checksum(self) -> str:
        """The CRC-32 of the weight file, which identifies the model in runs and cache keys."""
        return f"{zlib.crc32(self.weights_path.read_bytes()):08x}" if self.weights_path else ""

    def run_detector(self, frames: Float[np.ndarray, "B H W"]) -> DetectorOutput:
        """Locates people in frames of `DETECTOR_INPUT_SHAPE`, with depth in any unit."""
        return DetectorOutput(*self._run(_DETECTOR, frames))

    def run_estimator(
        self, crops: Float[np.ndarray, "B H W"], anchors: Float[np.ndarray, "B 3"]
    ) -> EstimatorOutput:
        """Estimates the mask and joints of the person at each crop's anchor."""
        return EstimatorOutput(*self._run(_ESTIMATOR, crops, anchors))

    def run_pose_network(
        self, crops: Float[np.ndarray, "B H W"], anchors: Float[np.ndarray, "B 3"]
    ) -> Float[np.ndarray, "B J 3"]:
        """Estimates the joints (column, row, depth) in crops without background."""
        return self._run(_POSE, crops, anchors)[0]

    def _run(self, graph: Graph, *arrays: np.ndarray) -> Arrays:
        return self.backend.run(graph, *arrays, weights_path=self.weights_path)


# ONNX Runtime needs no compilation, and gives a run and its export identical masks.
SHIPPED_BODY_MODEL = BodyModel(OnnxBackend(SHIPPED_WEIGHTS_PATH.parent), SHIPPED_WEIGHTS_PATH)


def load_body_model() -> BodyModel:
    """Returns the body model that `DEPTHJAX_BODY_MODEL` names, or else the shipped one."""
    path = os.environ.get("DEPTHJAX_BODY_MODEL")
    if not path:
        return SHIPPED_BODY_MODEL
    if not Path(path).is_file():
        raise MissingFileError(
            f"DEPTHJAX_BODY_MODEL must name a body.safetensors file, got {path}. Unset it to use "
            "the shipped body model."
        )
    return BodyModel(JAX_BACKEND, Path(path).absolute())
