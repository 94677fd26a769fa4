"""X3D (Feichtenhofer, 2020)."""

from functools import partial

import flax.linen as nn

from depthjax.models.layers import DropoutKeys, create_dense
from depthjax.models.layers3d import Features, Video, VideoNetwork, create_conv3d

# The block count, and the widths of the output, the depthwise convolution and the squeeze layer.
_STAGES = ((3, 24, 54, 8), (5, 48, 108, 8), (11, 96, 216, 16), (7, 192, 432, 32))


class X3D(VideoNetwork):
    """The architecture that X3D-XS, X3D-S and X3D-M share. They differ only in input size."""

    def compute_features(self, x: Video, train: bool, keys: DropoutKeys) -> Features:
        apply_conv_norm = partial(self.apply_conv_norm, train=train)
        x = create_conv3d(24, (1, 3, 3), self.dtype, strides=(1, 2, 2))(x)
        x = nn.relu(apply_conv_norm(x, 24, (5, 1, 1), feature_group_count=24))
        for block_count, width, inner_width, squeeze_width in _STAGES:
            for index in range(block_count):
                strides = (1, 2, 2) if index == 0 else (1, 1, 1)
                shortcut = x
                if x.shape[-1] != width:
                    shortcut = apply_conv_norm(x, width, (1, 1, 1), strides=strides)
                elif index == 0:
                    shortcut = create_conv3d(width, (1, 1, 1), self.dtype, strides=strides)(x)
                y = nn.relu(apply_conv_norm(x, inner_width, (1, 1, 1)))
                y = apply_conv_norm(
                    y, inner_width, (3, 3, 3), strides=strides, feature_group_count=inner_width
                )
                if index % 2 == 0:  # squeeze-and-excitation
                    pooled = y.mean((1, 2, 3), keepdims=True)
                    squeezed = nn.relu(create_dense(squeeze_width, self.dtype)(pooled))
                    y *= nn.sigmoid(create_dense(inner_width, self.dtype)(squeezed))
                x = nn.relu(shortcut + apply_conv_norm(nn.swish(y), width, (1, 1, 1)))
        x = nn.relu(apply_conv_norm(x, inner_width, (1, 1, 1))).mean((1, 2, 3))
        return nn.relu(create_dense(2048, self.dtype, use_bias=False)(x))
