"""I3D (Carreira and Zisserman, 2017)."""

import flax.linen as nn
import jax.numpy as jnp

from depthjax.models.layers import DropoutKeys
from depthjax.models.layers3d import Features, Video, VideoNetwork

# Each stage has a pooling window, its strides, and the widths of its Inception modules: the
# pointwise branch, two branches of a reduction and a 3 x 3 x 3 convolution, and the pooling branch.
_STAGES = (
    ((1, 3, 3), (1, 2, 2), [(64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)]),
    (
        (3, 3, 3),
        (2, 2, 2),
        [
            (192, 96, 208, 16, 48, 64),
            (160, 112, 224, 24, 64, 64),
            (128, 128, 256, 24, 64, 64),
            (112, 144, 288, 32, 64, 64),
            (256, 160, 320, 32, 128, 128),
        ],
    ),
    ((2, 2, 2), (2, 2, 2), [(256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)]),
)


class I3D(VideoNetwork):
    """Inception-v1, with each window inflated along time."""

    def compute_features(self, x: Video, train: bool, keys: DropoutKeys) -> Features:
        def apply_layer(x: Video, width: int, size: int = 1, stride: int = 1) -> Video:
            window = (size, size, size)
            x = self.apply_conv_norm(x, width, window, train, strides=stride, padding="SAME")
            return nn.relu(x)

        x = apply_layer(x, 64, size=7, stride=2)
        x = nn.max_pool(x, (1, 3, 3), (1, 2, 2), "SAME")
        x = apply_layer(apply_layer(x, 64), 192, size=3)
        for window, strides, module_widths in _STAGES:
            x = nn.max_pool(x, window, strides, "SAME")
            for pointwise, wide_reduction, wide, narrow_reduction, narrow, pooling in module_widths:
                branches = [
                    apply_layer(x, pointwise),
                    apply_layer(apply_layer(x, wide_reduction), wide, size=3),
                    apply_layer(apply_layer(x, narrow_reduction), narrow, size=3),
                    apply_layer(nn.max_pool(x, (3, 3, 3), (1, 1, 1), "SAME"), pooling),
                ]
                x = jnp.concatenate(branches, -1)
        return x.mean((1, 2, 3))
