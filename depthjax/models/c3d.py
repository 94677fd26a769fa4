"""C3D (Tran et al., 2015)."""

import flax.linen as nn

from depthjax.models.layers import DropoutKeys, create_dense, dropout
from depthjax.models.layers3d import Features, Video, VideoNetwork, create_conv3d

_STAGE_WIDTHS = ((64,), (128,), (256, 256), (512, 512), (512, 512))
_DENSE_WIDTH = 4096


class C3D(VideoNetwork):
    """Eight 3 x 3 x 3 convolutions and two dense layers, without batch norm."""

    def compute_features(self, x: Video, train: bool, keys: DropoutKeys) -> Features:
        for stage, widths in enumerate(_STAGE_WIDTHS, 1):
            for width in widths:
                x = nn.relu(create_conv3d(width, (3, 3, 3), self.dtype, use_bias=True)(x))
            window = (1 if stage == 1 else min(2, x.shape[1]), 2, 2)
            padding = (1, 1) if stage == len(_STAGE_WIDTHS) else (0, 0)
            x = nn.max_pool(x, window, window, ((0, 0), padding, padding))
        x = nn.relu(create_dense(_DENSE_WIDTH, self.dtype)(x.reshape(len(x), -1)))
        x = dropout(x, self.dropout, keys, site=1, train=train)
        return nn.relu(create_dense(_DENSE_WIDTH, self.dtype)(x))
