"""R(2+1)D-18 (Tran et al., 2018)."""

from functools import partial

import flax.linen as nn

from depthjax.models.layers import DropoutKeys
from depthjax.models.layers3d import Features, Video, VideoNetwork

_BLOCK_WIDTHS = (64, 64, 128, 128, 256, 256, 512, 512)


class R2Plus1D(VideoNetwork):
    """A ResNet whose 3D convolutions are factorized into a spatial and a temporal one."""

    def compute_features(self, x: Video, train: bool, keys: DropoutKeys) -> Features:
        apply_conv_norm = partial(self.apply_conv_norm, train=train)

        def apply_factorized(x: Video, middle_width: int, width: int, stride: int) -> Video:
            x = nn.relu(apply_conv_norm(x, middle_width, (1, 3, 3), strides=(1, stride, stride)))
            return apply_conv_norm(x, width, (3, 1, 1), strides=(stride, 1, 1))

        x = nn.relu(apply_conv_norm(x, 45, (1, 7, 7), strides=(1, 2, 2)))
        x = nn.relu(apply_conv_norm(x, 64, (3, 1, 1)))
        for width in _BLOCK_WIDTHS:
            input_width = x.shape[-1]
            stride = 1 if width == input_width else 2
            # This width gives the parameter count of a 3 x 3 x 3 convolution.
            middle_width = 27 * input_width * width // (9 * input_width + 3 * width)
            y = nn.relu(apply_factorized(x, middle_width, width, stride))
            y = apply_factorized(y, middle_width, width, 1)
            if stride > 1:
                x = apply_conv_norm(x, width, (1, 1, 1), strides=stride)
            x = nn.relu(x + y)
        return x.mean((1, 2, 3))
