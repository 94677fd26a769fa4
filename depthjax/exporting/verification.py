"""Records the graph calls of a run on rendered clips, and checks an export against them."""

from typing import Any, NamedTuple

import numpy as np

from depthjax.backends import JAX_BACKEND, Arrays, Graph
from depthjax.detection.body_model import BodyModel
from depthjax.detection.detector import PersonDetector
from depthjax.detection.silhouettes import estimate_masked_joints
from depthjax.errors import ExportError
from depthjax.inference.exported_run import ExportedRun
from depthjax.inference.trained_run import TrainedRun
from depthjax.methods.views.serialization import deserialize_view, serialize_view
from depthjax.preprocessing.frames import compute_bounding_box, sample_indices_evenly
from depthjax.structures import DepthClip, Example
from depthjax.synthetic.demo import render_demo_clip

_TOLERANCE = 1e-3  # absolute for probabilities, and otherwise relative to the largest value
_ACTIONS = ("wave", "kick", "bow")
_MAX_OUTLIER_FRACTION = 1e-3  # of a graph's outputs, which rounding may move across a threshold


class GraphCall(NamedTuple):
    """The arguments and results of one `Backend.run` call."""

    arrays: Arrays
    constants: dict[str, Any]
    results: Arrays


class RecordingBackend:
    """Runs graphs in JAX with an export's shapes, and records the first call of each."""

    is_accelerator = False
    has_static_shapes = True

    def __init__(self) -> None:
        self.calls: dict[Graph, GraphCall] = {}

    def run(self, graph: Graph, *arrays: Any, **constants: Any) -> Arrays:
        """Returns the graph's outputs."""
        results = JAX_BACKEND.run(graph, *arrays, **constants)
        self.calls.setdefault(graph, GraphCall(arrays, constants, results))
        return results


class ExportVerifier:
    """Holds a run's results on rendered clips, and compares an export with them."""

    def __init__(self, trained_run: TrainedRun) -> None:
        # A clip of at most `k` frames would not reach the key frame ranking.
        min_length = trained_run.run.config.input.get("k", 0) + 1
        rendered = [render_demo_clip(action, seed) for seed, action in enumerate(_ACTIONS, 1)]
        self._clips = [
            DepthClip(depth[sample_indices_evenly(len(depth), max(len(depth), min_length))])
            for depth in rendered
        ]
        method, backend = trained_run.method, RecordingBackend()
        _run_body_networks(BodyModel(backend, method.body_model.weights_path), rendered[0])
        views = {
            name: deserialize_view(serialize_view(view), backend, method.body_model)
            for name, view in method.views().items()
        }
        weights = trained_run.frozen
        self.examples: list[Example] = [
            {name: view.compute(clip, weights.get(name, {})) for name, view in views.items()}
            for clip in map(method.select_performer, self._clips)
        ]
        self.calls = backend.calls
        self._expected = [trained_run.run_network(example) for example in self.examples]

    def verify(self, exported_run: ExportedRun) -> float:
        """Returns the largest difference in probability, or raises `ExportError` if too large."""
        for graph, call in self.calls.items():
            outputs = exported_run.backend.run(graph, *call.arrays)
            for actual, expected in zip(outputs, call.results, strict=True):
                _check_match(_is_close(actual, expected), f"{graph.name} graph")
        classifier_errors, pipeline_errors = [], []
        cases = zip(self._clips, self.examples, self._expected, strict=True)
        for clip, example, (expected_probabilities, expected_embedding) in cases:
            probabilities, embedding = exported_run.run_network(example)
            _check_match(_is_close(embedding, expected_embedding), "embedding")
            classifier_errors.append(np.abs(probabilities - expected_probabilities).max())
            exported_example = exported_run.method.prepare(clip, exported_run.frozen)
            probabilities, _ = exported_run.run_network(exported_example)
            pipeline_errors.append(np.abs(probabilities - expected_probabilities).max())
        _check_match(np.max(classifier_errors) <= _TOLERANCE, "classifier")
        # The median, because rounding may resolve a near tie between key frames differently.
        _check_match(np.median(pipeline_errors) <= _TOLERANCE, "preprocessing")
        return float(max(*classifier_errors, *pipeline_errors))


def _run_body_networks(body_model: BodyModel, masked_depth: np.ndarray) -> None:
    """Calls each of the body model's graphs, so that its backend records them."""
    room = render_demo_clip(_ACTIONS[0], 1, room=True)
    detector = PersonDetector(body_model)
    detector.refine_proposals(room, detector.generate_proposals(room, [0])[:1])
    estimate_masked_joints(masked_depth[:, *compute_bounding_box(masked_depth)], [0], body_model)


def _is_close(actual: np.ndarray, expected: np.ndarray) -> bool:
    if actual.shape != expected.shape:
        return False
    scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    is_close = np.isclose(actual, expected, rtol=0, atol=_TOLERANCE * scale, equal_nan=True)
    return 1 - is_close.mean() <= _MAX_OUTLIER_FRACTION


def _check_match(is_match: bool | np.bool_, component: str) -> None:
    if not is_match:
        raise ExportError(
            f"The export's {component} differs from the run's by more than {_TOLERANCE}, so the "
            "export was not written."
        )
