"""3D-FCNN (Sánchez-Caballero et al., 2022)."""

import flax.linen as nn

from depthjax.models.layers import DropoutKeys, dropout
from depthjax.models.layers3d import Features, Video, VideoNetwork, Window


class FCNN(VideoNetwork):
    """A small, fully convolutional network for depth video.

    The paper ends with a 1 x 1 convolution and average pooling, which equals the dense classifier
    after the pooling.
    """

    def compute_features(self, x: Video, train: bool, keys: DropoutKeys) -> Features:
        def apply_layer(x: Video, width: int, window: Window, **options: object) -> Video:
            x = self.apply_conv_norm(x, width, window, train, use_bias=True, **options)
            return nn.leaky_relu(x)

        x = apply_layer(x[..., :1], 32, (3, 3, 3))
        x = apply_layer(x, 32, (3, 3, 3))
        x = nn.max_pool(x, (3, 3, 3), (3, 3, 3), "SAME")
        x = dropout(x, self.dropout, keys, site=1, train=train)
        x = apply_layer(x, 64, (3, 3, 3), padding="VALID")
        x = apply_layer(x, 64, (3, 3, 3), padding="VALID")
        x = apply_layer(x, 128, (x.shape[1], 1, 1), padding="VALID")  # spans all remaining frames
        x = apply_layer(x, 128, (1, 3, 3), strides=(1, 2, 2), padding="VALID")
        return x.mean((1, 2, 3))
