"""Classifies a run's test clips as they were recorded, and with their columns reversed.

    python benchmarks/mirror.py RUN

The mirror image of a class that has a counterpart for the other side is expected to get the
counterpart's label. Each clip is also classified with only the trained side counting.
"""

import argparse
import copy
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

import depthjax
from depthjax.datasets.clip_set import ClipSet
from depthjax.datasets.splits import ClipInfo
from depthjax.structures import DepthClip


def find_counterparts(model):
    """Returns the class of each side-specific class's mirror image."""
    classes, sides = model.run.classes, model.calibration.sides
    return {
        name: classes[sides.mirror_outputs[index]]
        for index, name in enumerate(classes)
        if sides.is_side_specific(index)
    }


def main():
    """Prints the accuracy, the rates of `known` and `mirrored`, and the classifier's CPU time."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    model = depthjax.load(parser.parse_args().run).model
    model.warm_up()
    one_sided_model = copy.copy(model)
    one_sided_model.calibration = replace(model.calibration, sides=None)
    counterparts = find_counterparts(model)
    print(f"counterparts: {counterparts}")

    data = model.run.config.data
    clip_set = ClipSet(data.dataset, data.path, data.protocol, model.run.read_options)
    results = defaultdict(list)
    for clip in (ClipInfo(*row) for row in model.run.clips["test"]):
        depth = clip_set.read(clip).depth
        cases = {
            "recorded": (depth, clip.label),
            "mirrored": (depth[..., ::-1].copy(), counterparts.get(clip.label, clip.label)),
        }
        for case, (frames, expected_label) in cases.items():
            performer = model.method.select_performer(DepthClip(frames))
            example = model.method.prepare(performer, model.frozen)
            for name, variant in (("either side", model), ("one side", one_sided_model)):
                start_time = time.process_time()
                prediction = variant.predict_example(example, lambda clip=performer: clip)
                seconds = time.process_time() - start_time
                is_correct = prediction.label == expected_label
                row = is_correct, prediction.known, prediction.mirrored, seconds
                results[name, case].append(row)
    for (name, case), rows in sorted(results.items()):
        accuracy, known_rate, mirrored_rate, seconds = np.mean(rows, axis=0)
        print(
            f"{name}, {case} clips: accuracy {accuracy:.1%}, known {known_rate:.1%}, "
            f"mirrored {mirrored_rate:.1%}, {1000 * seconds:.1f} ms"
        )


if __name__ == "__main__":
    main()
