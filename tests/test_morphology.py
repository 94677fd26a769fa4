"""Window filters and connected components, against SciPy."""

import numpy as np
import pytest
from scipy import ndimage

from depthjax.preprocessing import morphology

WINDOW_SIZES = [1, 3, 9, (1, 2, 2), (1, 4, 5), (2, 1, 7)]


def make_sparse_array(dtype):
    return (np.random.default_rng(0).normal(size=(5, 11, 14)).clip(0) * 100).astype(dtype)


@pytest.mark.parametrize("size", WINDOW_SIZES)
@pytest.mark.parametrize("dtype", [np.float32, np.uint16, bool])
@pytest.mark.parametrize("name", ["minimum_filter", "maximum_filter"])
def test_extremum_filter_matches_scipy(name, dtype, size):
    array = make_sparse_array(dtype)
    expected = getattr(ndimage, name)(array, size)
    np.testing.assert_array_equal(getattr(morphology, name)(array, size), expected, strict=True)


@pytest.mark.parametrize("size", WINDOW_SIZES)
def test_mean_filter_matches_scipy(size):
    array = make_sparse_array(np.float32)
    expected = ndimage.uniform_filter(array, size)
    np.testing.assert_allclose(morphology.mean_filter(array, size), expected, atol=2e-5)


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("density", [0, 0.2, 0.45, 0.6, 1])
def test_component_labels_match_scipy_within_each_image(density, diagonal):
    masks = np.random.default_rng(1).random((3, 40, 50)) < density
    structure_2d = ndimage.generate_binary_structure(2, 2 if diagonal else 1)
    structure_3d = np.pad(structure_2d[None], ((1, 1), (0, 0), (0, 0)))
    cases = (masks, structure_3d), (masks[0], structure_2d), (masks[0, :1, :1], structure_2d)
    for mask, structure in cases:
        np.testing.assert_equal(
            morphology.label_components(mask, diagonal=diagonal), ndimage.label(mask, structure)
        )
