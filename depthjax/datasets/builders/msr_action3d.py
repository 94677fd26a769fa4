"""The builder for MSRAction3D."""

from itertools import product
from pathlib import Path
from typing import ClassVar

import tensorflow_datasets as tfds

from depthjax.datasets.builders import base, benchmark
from depthjax.datasets.entries import Entry
from depthjax.errors import ArgumentError

_FILE_NAME_PATTERN = r"a(\d+)_s(\d+)_e(\d+)_sdepth\.(?:bin|mat)"
# Clip IDs are (action, subject, trial).
_ALL_IDS = set(product(range(1, 21), range(1, 11), range(1, 4)))
_UNRECORDED_IDS = {
    (1, 4, 1), (1, 4, 2), (1, 4, 3), (2, 4, 1), (2, 4, 2), (2, 4, 3), (3, 4, 1),
    (3, 4, 2), (3, 4, 3), (4, 3, 3), (4, 4, 1), (4, 4, 2), (4, 4, 3), (5, 4, 1),
    (5, 4, 2), (5, 4, 3), (5, 6, 3), (6, 4, 1), (6, 4, 2), (6, 4, 3), (6, 6, 3),
    (7, 4, 3), (7, 7, 3), (15, 2, 3), (15, 3, 1), (15, 3, 2), (15, 3, 3), (15, 4, 1),
    (15, 4, 2), (15, 4, 3), (15, 5, 1), (15, 5, 2), (15, 5, 3),
}  # fmt: skip
# Recorded, but not among the 557 clips that the four-stream paper lists.
_UNLISTED_IDS = {
    (2, 3, 2), (4, 3, 1), (7, 4, 1), (13, 9, 1), (13, 9, 2), (13, 9, 3), (14, 3, 1),
    (20, 7, 1), (20, 7, 3), (20, 10, 3),
}  # fmt: skip
# As the data set's authors define them: as1 and as2 group similar actions, as3 dissimilar ones.
_ACTION_SUBSETS = {
    "as1": (2, 3, 5, 6, 10, 13, 18, 20),
    "as2": (1, 4, 7, 8, 9, 11, 12, 14),
    "as3": (6, 14, 15, 16, 17, 18, 19, 20),
}


class MsrAction3d(base.ClipBuilder):
    """20 actions by 10 subjects, with the background removed. One depth unit is about 5.2 mm."""

    HOMEPAGE = "https://sites.google.com/view/wanqingli/data-sets/msr-action3d"
    CITATION = """@inproceedings{li2010action,
  title={Action recognition based on a bag of 3D points},
  author={Li, Wanqing and Zhang, Zhengyou and Liu, Zicheng},
  booktitle={CVPR Workshops},
  year={2010}
}"""
    BUILDER_CONFIGS: ClassVar = [
        tfds.core.BuilderConfig(name="odd_even", description="557 clips; odd subjects train."),
        tfds.core.BuilderConfig(name="odd_even_all", description="567 clips; odd subjects train."),
        tfds.core.BuilderConfig(name="first_five", description="567 clips; subjects 1-5 train."),
        *(
            tfds.core.BuilderConfig(name=name, description=f"odd_even, with actions {actions}.")
            for name, actions in _ACTION_SUBSETS.items()
        ),
    ]
    CLASSES = (
        "high arm wave", "horizontal arm wave", "hammer", "hand catch", "forward punch",
        "high throw", "draw x", "draw tick", "draw circle", "hand clap", "two hand wave",
        "side boxing", "bend", "forward kick", "side kick", "jogging", "tennis swing",
        "tennis serve", "golf swing", "pick up and throw",
    )  # fmt: skip

    @classmethod
    def list_entries(cls, source: str, protocol: str) -> list[Entry]:
        """Lists the clips of `protocol` in the directory `source`."""
        if not source:
            raise ArgumentError(
                f"MSRAction3D has no automatic download. Extract Depth.rar from {cls.HOMEPAGE} "
                "and pass its directory as --data."
            )
        excluded_ids = _get_excluded_ids(protocol)
        all_paths = benchmark.find_numbered_files(Path(source), _FILE_NAME_PATTERN)
        paths = {
            clip_id: path for clip_id, path in all_paths.items() if clip_id not in excluded_ids
        }
        expected_ids = _ALL_IDS - _UNRECORDED_IDS - excluded_ids
        benchmark.report_missing_clips(
            "MSRAction3D",
            Path(source),
            clip_count=len(paths),
            expected_count=len(expected_ids),
            missing_names=[
                f"a{action:02}_s{subject:02}_e{trial:02}_sdepth"
                for action, subject, trial in sorted(expected_ids - set(paths))
            ],
        )
        train_subjects = range(1, 6) if protocol == "first_five" else range(1, 11, 2)
        return benchmark.create_benchmark_entries(paths, cls.CLASSES, train_subjects)


def _get_excluded_ids(protocol: str) -> set[tuple[int, int, int]]:
    if protocol in _ACTION_SUBSETS:
        actions = _ACTION_SUBSETS[protocol]
        return _UNLISTED_IDS | {clip_id for clip_id in _ALL_IDS if clip_id[0] not in actions}
    return _UNLISTED_IDS if protocol == "odd_even" else set()
