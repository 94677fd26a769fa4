"""`Event` as a released named tuple with further attributes."""

import copy
import json
import pickle

import pytest

from depthjax.streaming.events import Event

EVENT = Event("wave", 1.0, 3.5, 0.9, 2, mirrored=True, joint_angle_ranges={"left_knee": (90, 170)})


def test_event_is_a_tuple_of_five_fields():
    label, start, end, confidence, person = EVENT
    assert (label, start, end, confidence, person) == EVENT == ("wave", 1.0, 3.5, 0.9, 2)
    assert list(EVENT._asdict()) == ["label", "start", "end", "confidence", "person"]
    assert Event._make(EVENT).mirrored is False
    assert len({EVENT, Event(*EVENT)}) == 1


@pytest.mark.parametrize(
    "copy_event",
    [copy.deepcopy, lambda event: pickle.loads(pickle.dumps(event)), Event._replace],
    ids=["deepcopy", "pickle", "replace"],
)
def test_copy_keeps_attributes(copy_event):
    assert copy_event(EVENT).to_dict() == EVENT.to_dict()


def test_dictionary_has_all_attributes():
    assert json.loads(json.dumps(EVENT._replace(end=4.0).to_dict())) == {
        "label": "wave",
        "start": 1.0,
        "end": 4.0,
        "confidence": 0.9,
        "person": 2,
        "duration": 3.0,
        "mirrored": True,
        "familiarity": 0.0,
        "joint_angle_ranges": {"left_knee": [90, 170]},
    }
