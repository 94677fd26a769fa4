"""The preprocessing part of a method. It needs no JAX, so an export shares it with its run."""

import abc
from functools import partial

from ml_collections import ConfigDict

from depthjax.detection.body_model import BodyModel, load_body_model
from depthjax.methods.views.base import View
from depthjax.structures import DepthClip, Example, PersonClip, Tree
from depthjax.tracking.performers import PerformerSelector
from depthjax.utils.parallel import run_parallel


class Preprocessor(abc.ABC):
    """Converts a clip to an example, which has one array for each view."""

    def __init__(self, config: ConfigDict, body_model: BodyModel | None = None) -> None:
        self.config = config
        self.body_model = body_model or load_body_model()

    @abc.abstractmethod
    def views(self) -> dict[str, View]:
        """Returns the views that make up an example, by name."""

    @property
    def selector(self) -> PerformerSelector:
        """The performer selection that the config's `data` section specifies."""
        data = self.config.data
        return PerformerSelector(self.body_model, data.remove_background, data.body)

    def select_performer(self, clip: DepthClip) -> PersonClip:
        """Returns the input of every view. A `PersonClip` is returned unchanged."""
        return clip if isinstance(clip, PersonClip) else self.selector.select(clip).to_person_clip()

    def prepare(self, clip: DepthClip, frozen: Tree) -> Example:
        """Returns a clip's example. `frozen` holds the views' pretrained weights, by view name."""
        performer, views = self.select_performer(clip), self.views()
        calls = [partial(view.compute, performer, frozen.get(n, {})) for n, view in views.items()]
        return dict(zip(views, run_parallel(calls), strict=True))
