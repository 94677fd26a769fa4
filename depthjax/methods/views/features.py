"""The view of a frozen ImageNet network's features of the four streams' images."""

import hashlib
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from jaxtyping import Float, Float16, UInt8

from depthjax.backends import JAX_BACKEND, Backend, Graph
from depthjax.methods.views.base import View
from depthjax.methods.views.streams import StreamPictures
from depthjax.structures import Tree
from depthjax.utils.parallel import run_parallel

_CPU_BATCH_PIXEL_COUNT = 82_000  # a larger batch does not fit in the CPU cache
_MIN_CPU_BATCH_SIZE = 4
_ACCELERATOR_BATCH_SIZE = 32
_EXTRACTOR_GRAPH = Graph(
    "extractor",
    "depthjax.methods.views.extraction:compute_features",
    ("pictures",),
    ("features",),
    batch_size=1,
)


@dataclass(frozen=True)
class StreamFeatures(View):
    """One feature vector for each time step and stream."""

    pictures: StreamPictures  # the view of the images
    extractor: str  # the image backbone's name
    source: str = field(default="", compare=False)  # of the weights; the cache hashes their values
    window: int = 0  # the number of time steps, around the center; 0 keeps all
    backend: Backend = field(default=JAX_BACKEND, compare=False, repr=False, kw_only=True)

    def pretrained(self) -> Tree:
        """Loads the extractor's weights from `source`, or its ImageNet weights by default."""
        from depthjax.methods.views.extraction import get_image_backbone  # imports JAX

        return get_image_backbone(self.extractor).load_weights(self.source)

    def __call__(self, clip: np.ndarray, weights: Tree) -> Float16[np.ndarray, "steps 4 F"]:
        images = self.pictures(clip, {})
        if self.window:
            images = slice_center_window(images, self.window)
        features = extract_features(self.extractor, weights, images, backend=self.backend)
        return features.astype(np.float16)


def extract_features(
    extractor: str,
    weights: Tree,
    images: UInt8[np.ndarray, "... H W"],
    dtype: str = "float32",
    *,
    backend: Backend = JAX_BACKEND,
) -> Float[np.ndarray, "... F"]:
    """Returns each grayscale image's features. Duplicate images are computed once.

    Args:
        extractor: The image backbone's name.
        weights: The backbone's weights.
        images: Any number of batch axes.
        dtype: Of the matmul operands.
        backend: Runs the extractor graph.
    """
    flat_images = images.reshape(-1, *images.shape[-2:])
    digests = [hashlib.sha256(image.tobytes()).digest() for image in flat_images]
    # In the original order, each batch mixes the streams, so the batches take equally long.
    images_by_digest = dict(zip(digests, flat_images, strict=True))
    unique_images = np.stack(list(images_by_digest.values()))
    if backend.is_accelerator:
        batch_size = _ACCELERATOR_BATCH_SIZE
    else:
        batch_size = max(_MIN_CPU_BATCH_SIZE, _CPU_BATCH_PIXEL_COUNT // flat_images[0].size)

    def extract_batch(start: int) -> np.ndarray:
        batch = unique_images.take(np.arange(start, start + batch_size), 0, mode="clip")
        constants = {"extractor": extractor, "dtype": dtype, "weights": weights}
        return backend.run(_EXTRACTOR_GRAPH, batch, **constants)[0]

    calls = [partial(extract_batch, start) for start in range(0, len(unique_images), batch_size)]
    # On a CPU, one batch per core is faster than multithreading within each matmul.
    batches = [call() for call in calls] if backend.is_accelerator else run_parallel(calls)
    unique_features = np.concatenate(batches)[: len(unique_images)]
    features_by_digest = dict(zip(images_by_digest, unique_features, strict=True))
    features = np.stack([features_by_digest[digest] for digest in digests])
    return features.reshape(*images.shape[:-2], -1)


def slice_window(sequence: np.ndarray, start: int, length: int) -> np.ndarray:
    """Returns `length` items from `start`, padded with the sequence's last item if necessary."""
    window = sequence[start : start + length]
    return window if len(window) == length else window.take(np.arange(length), 0, mode="clip")


def slice_center_window(sequence: np.ndarray, length: int) -> np.ndarray:
    """Returns the middle `length` items, padded like `slice_window`."""
    return slice_window(sequence, max(len(sequence) - length, 0) // 2, length)
