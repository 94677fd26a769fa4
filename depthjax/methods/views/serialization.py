"""Converts the built-in views to and from the JSON that an export stores."""

import dataclasses
from typing import Any

from depthjax.backends import Backend
from depthjax.detection.body_model import BodyModel
from depthjax.methods.views.base import View
from depthjax.methods.views.features import StreamFeatures
from depthjax.methods.views.joints import Joints
from depthjax.methods.views.key_frames import KeyFrames
from depthjax.methods.views.points import Points
from depthjax.methods.views.streams import StreamPictures

# The stored name of each view, with its class and its stored fields.
_STORED_VIEWS: dict[str, tuple[type[View], tuple[str, ...]]] = {
    "Joints": (Joints, ("frames",)),
    "KeyFrames": (KeyFrames, ("metric", "k", "framing", "size", "supersample", "still")),
    "Points": (Points, ("frames", "points")),
    "StreamFeatures": (StreamFeatures, ("pictures", "extractor", "window")),
    "StreamPictures": (
        StreamPictures,
        (
            "framing",
            "size",
            "supersample",
            "frames",
            "length",
            "stride",
            "edge_pad",
            "bins",
            "still",
        ),
    ),
}


def serialize_view(view: View) -> dict[str, Any]:
    """Returns a built-in view's name and fields, without the source of its weights."""
    name = next(name for name, (view_class, _) in _STORED_VIEWS.items() if type(view) is view_class)
    values = {key: getattr(view, key) for key in _STORED_VIEWS[name][1]}
    nested = {key: serialize_view(item) for key, item in values.items() if isinstance(item, View)}
    return {"view": name, **values, **nested}


def deserialize_view(stored: dict[str, Any], backend: Backend, body_model: BodyModel) -> View:
    """Inverts `serialize_view`, for a view that computes with `backend` and `body_model`."""
    view_class, keys = _STORED_VIEWS[stored["view"]]
    values = {key: stored[key] for key in keys}
    for key, value in values.items():
        if isinstance(value, dict):
            values[key] = deserialize_view(value, backend, body_model)
    dependencies = {"backend": backend, "body_model": body_model}
    field_names = dependencies.keys() & {field.name for field in dataclasses.fields(view_class)}
    return view_class(**values, **{name: dependencies[name] for name in field_names})
