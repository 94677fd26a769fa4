import flax.linen as nn
import jax

from depthjax.configs.common import base_config
from depthjax.methods.base import Method
from depthjax.methods.views.points import Points
from depthjax.models.layers import CLASSIFIER, Output


class PointNet(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, points, *, train, keys):  # (batch, frames, points, 6)
        x = nn.relu(nn.Dense(64)(points)).max(2).reshape(len(points), -1)
        x = nn.Dropout(0.2, deterministic=not train)(nn.LayerNorm()(x))
        return Output(nn.Dense(self.num_classes, name=CLASSIFIER)(x), embedding=x)


class Mine(Method):
    def views(self):
        return {"points": Points(**self.config.input)}

    def model(self, num_classes, dtype):
        return PointNet(num_classes)

    def augment(self, key, row, statistics):
        return row["points"] + 0.05 * jax.random.normal(key, row["points"].shape)

    def test_inputs(self, row, statistics):
        return row["points"][None]


METHOD = Mine


def get_config():
    config = base_config("mine", epochs=50, batch_size=8)
    config.input = {"frames": 8, "points": 64}
    return config
