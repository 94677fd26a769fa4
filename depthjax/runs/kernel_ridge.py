"""Kernel ridge regression from embeddings to one-hot targets, with the kernel exp(cosine - 1)."""

import numpy as np
from jaxtyping import Float, Float16, Int

NEGATIVE_LABEL = -1  # the class index of a negative, which is a clip of no class
_RIDGE_PENALTY = 0.03


def normalize_embeddings(embeddings: np.ndarray, center: np.ndarray) -> np.ndarray:
    """Returns the unit vectors from `center` to the embeddings."""
    offsets = embeddings - center
    return offsets / np.maximum(np.linalg.norm(offsets, axis=-1, keepdims=True), 1e-12)


def create_exemplars(embeddings: np.ndarray, center: np.ndarray) -> Float16[np.ndarray, "N D"]:
    """Returns normalized embeddings in the precision in which they are stored."""
    return normalize_embeddings(embeddings, center).astype(np.float16)


def apply_kernel(cosines: np.ndarray) -> np.ndarray:
    """Returns the kernel's value for each cosine between two normalized embeddings."""
    return np.exp(cosines - 1)


def invert_kernel_matrix(exemplars: Float[np.ndarray, "N D"]) -> Float[np.ndarray, "N N"]:
    """Returns the matrix that maps the exemplars' targets to the regression's weights."""
    directions = exemplars.astype(np.float64)
    kernel = apply_kernel(directions @ directions.T)
    return np.linalg.inv(kernel + _RIDGE_PENALTY * np.eye(len(exemplars)))


def encode_one_hot(labels: Int[np.ndarray, " N"], class_count: int) -> np.ndarray:
    """Returns the regression targets, in which `NEGATIVE_LABEL` selects an extra last column."""
    return np.eye(class_count + 1)[labels]


def fit_weights(
    exemplars: Float[np.ndarray, "N D"], labels: Int[np.ndarray, " N"], class_count: int
) -> Float[np.ndarray, "N class_count"]:
    """Returns the weights of a regression in which all targets of a negative are 0."""
    targets = encode_one_hot(labels, class_count)[:, :-1]
    return (invert_kernel_matrix(exemplars) @ targets).astype(np.float32)
