"""Fits a trained run's open-set classifier to embeddings of training clips and negative clips."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from depthjax.datasets.clip_set import ClipSet
from depthjax.datasets.names import find_background_index
from depthjax.datasets.splits import ClipInfo
from depthjax.inference.trained_run import TrainedRun
from depthjax.preprocessing.frames import find_non_blank_frames, subsample_indices
from depthjax.runs import novelty
from depthjax.runs.kernel_ridge import NEGATIVE_LABEL
from depthjax.runs.open_set import NetworkOutput, OpenSetClassifier, fit_open_set_classifier
from depthjax.runs.side_classifier import fit_side_classifier
from depthjax.structures import DepthClip
from depthjax.synthetic import everyday
from depthjax.synthetic.random_actions import render_random_action
from depthjax.training.examples import ClipReader, ExampleStore

_MAX_EXEMPLAR_COUNT = 1500
_MIN_EXEMPLARS_PER_CLASS = 3  # takes precedence over the maximum
_STATIC_CLIP_COUNT = 10
_STATIC_CLIP_FRAME_COUNT = 4


class NegativeClips:
    """A `ClipReader` of clips that show no class: rendered everyday movements and static clips.

    Attributes:
        clips: The clips that it can read.
    """

    def __init__(
        self, data: ClipSet, source_clips: Sequence[ClipInfo], performer_seeds: Sequence[int]
    ) -> None:
        """Lists the clips, each of which is created when it is read.

        Args:
            data: The data set that contains `source_clips`.
            source_clips: Each provides one frame, which is repeated to make a static clip.
            performer_seeds: Each seeds a rendered person, who performs every everyday movement.
        """
        self._factories: dict[ClipInfo, Callable[[], np.ndarray]] = {}
        for movement in everyday.MOVEMENTS:
            for seed in performer_seeds:
                name = f"{movement} {seed}"
                self._factories[ClipInfo(name, movement, "", name)] = partial(
                    everyday.render_everyday_clip, movement, seed
                )
        for index, clip in enumerate(source_clips):
            half_index = index % 2  # alternates between the rest pose and the middle of the action
            digest = f"{clip.digest} frozen {half_index}"
            self._factories[ClipInfo(clip.name, "frozen frame", "", digest)] = partial(
                _create_static_clip, data, clip, half_index
            )
        self.clips = list(self._factories)

    def read(self, clip: ClipInfo) -> DepthClip:
        """Renders or creates one of `clips`."""
        return DepthClip(self._factories[clip]())

    def get_cache_key(self, clip: ClipInfo) -> str:
        """Returns the clip's digest, which determines its contents."""
        return clip.digest


class GestureClips:
    """A `ClipReader` of rendered random gestures, each by another person."""

    def __init__(self, count: int) -> None:
        self.clips = [
            ClipInfo(f"gesture {seed}", "", str(seed), f"gesture {seed}") for seed in range(count)
        ]

    def read(self, clip: ClipInfo) -> DepthClip:
        """Renders one of `clips`."""
        return DepthClip(render_random_action(int(clip.subject), performer=0))

    def get_cache_key(self, clip: ClipInfo) -> str:
        """Returns the clip's digest, which determines its contents."""
        return clip.digest


class EmbeddedClips(NamedTuple):
    """The network's outputs for N clips and, if requested, for their mirror images."""

    clips: list[ClipInfo]
    probabilities: Float[np.ndarray, "sides N C"]
    embeddings: Float[np.ndarray, "sides N D"]


def calibrate_run(trained_run: TrainedRun, data: ClipSet) -> OpenSetClassifier:
    """Fits an open-set classifier with the run's `calibration` config. `data` has its clips."""
    run = trained_run.run
    options = run.config.calibration
    clips = _select_exemplar_clips(trained_run)
    performer_count = 0 if run.config.data.body == "no" else options.passers_by
    reader = NegativeClips(data, subsample_clips(clips, _STATIC_CLIP_COUNT), range(performer_count))
    # The training views of these clips are already cached.
    positives = embed_clips(trained_run, data, clips, mirror=options.mirror, training=True)
    negatives = embed_clips(trained_run, reader, reader.clips)
    class_labels = np.array([run.classes.index(clip.label) for clip in positives.clips])
    embeddings = np.array([*positives.embeddings[0], *negatives.embeddings[0]])
    labels = np.concatenate([class_labels, np.full(len(negatives.clips), NEGATIVE_LABEL)])
    all_clips = positives.clips + negatives.clips
    background_index = find_background_index(run.classes)
    classifier = fit_open_set_classifier(
        embeddings,
        labels,
        [clip.subject for clip in all_clips],
        [clip.digest for clip in all_clips],
        step=trained_run.progress["step"],
        temperature=options.temperature,
        strictness=options.strictness,
        background_index=background_index,
    )
    if options.mirror:
        sides = fit_side_classifier(positives.embeddings, class_labels, background_index)
        classifier = replace(classifier, sides=sides)

    gestures = GestureClips(performer_count * trained_run.method.negative_gesture_count)
    if not gestures.clips or len(run.outputs) > novelty.MAX_CLASS_COUNT:
        return classifier
    gesture_embeddings = embed_clips(trained_run, gestures, gestures.clips, mirror=True).embeddings
    is_exemplar = np.isin([clip.digest for clip in all_clips], classifier.digests)
    detector = novelty.fit_novelty_detector(
        embeddings[is_exemplar],
        labels[is_exemplar],
        np.concatenate(gesture_embeddings),
        reference_probability=float(positives.probabilities[0].max(1).mean()),
        strictness=options.strictness,
        has_background=background_index is not None,
    )
    return replace(classifier, novelty=detector)


def embed_clips(
    trained_run: TrainedRun,
    data: ClipReader,
    clips: Sequence[ClipInfo],
    *,
    mirror: bool = False,
    training: bool = False,
) -> EmbeddedClips:
    """Runs the network on the clips, and omits those in which no person is detected.

    `mirror` adds their mirror images, and `training` selects the method's training views.
    """
    examples = ExampleStore(data, trained_run.method, trained_run.frozen, training=training)
    embedded_clips = []
    outputs: list[list[NetworkOutput]] = [[], []] if mirror else [[]]
    for clip, example in zip(clips, examples.iterate(clips, "Embedding"), strict=True):
        if example is not None:
            embedded_clips.append(clip)
            outputs[0].append(trained_run.run_network(example))
            if mirror:
                outputs[1].append(trained_run.run_mirrored(example, partial(data.read, clip)))
    return EmbeddedClips(
        embedded_clips,
        np.array([[probabilities for probabilities, _ in side] for side in outputs]),
        np.array([[embedding for _, embedding in side] for side in outputs]),
    )


def subsample_clips(clips: Sequence[ClipInfo], max_count: int) -> list[ClipInfo]:
    """Returns at most `max_count` evenly spaced clips."""
    return [clips[index] for index in subsample_indices(len(clips), max_count)]


def _select_exemplar_clips(trained_run: TrainedRun) -> list[ClipInfo]:
    run = trained_run.run
    skipped_names = set(trained_run.progress.get("nobody", ()))  # absent in format 1
    clips = [ClipInfo(*row) for row in run.clips["train"]]
    clips = [clip for clip in clips if clip.name not in skipped_names]
    count_per_class = max(_MAX_EXEMPLAR_COUNT // len(run.classes), _MIN_EXEMPLARS_PER_CLASS)
    selected = []
    for label in run.outputs:
        class_clips = [clip for clip in clips if clip.label == label]
        selected += subsample_clips(class_clips, count_per_class)
    return selected


def _create_static_clip(data: ClipSet, clip: ClipInfo, half_index: int) -> np.ndarray:
    """Repeats the first frame of the clip's first (0) or second (1) half."""
    depth = data.read(clip).depth
    depth = depth[find_non_blank_frames(depth)]
    frame_index = half_index * len(depth) // 2
    return depth[[frame_index] * _STATIC_CLIP_FRAME_COUNT]
