"""Runs a study for each seed, and collects the stored measurements into table rows."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import logging

from depthjax.datasets.clip_set import ClipSet
from depthjax.experiments.grid import (
    check_overrides,
    check_same_config,
    format_range,
    hash_overrides,
)
from depthjax.experiments.paper_tables import BENCHMARKS, OTHER_DATASETS
from depthjax.experiments.studies import few_shot, subject_splits, transfer, unknown
from depthjax.experiments.studies.context import ExperimentContext, Measurement
from depthjax.runs.metadata import RUN_METADATA_FILE, read_run
from depthjax.utils.filesystem import write_json

STUDIES = {
    "few_shot": few_shot.STUDY,
    "unknown": unknown.STUDY,
    "transfer": transfer.STUDY,
    "splits": subject_splits.STUDY,
}
HEADER = ("data", "figure", "percent", "seeds", "lowest to highest", "tests a seed")


def run_study(
    study_name: str,
    parts: Sequence[str],
    root_directory: Path,
    clip_set: ClipSet,
    *,
    other_data_path: str,
    seeds: Sequence[int],
    overrides: Mapping[str, Any],
) -> None:
    """Runs `parts`, or all parts if it is empty, and writes one JSON file per part and seed.

    Studies on the same data share a directory, so they reuse the runs that they have in common.
    """
    check_overrides(overrides)
    study = STUDIES[study_name]
    directory = _get_study_directory(root_directory, clip_set.name, overrides)
    for seed in seeds:
        context = ExperimentContext(directory, clip_set, other_data_path, seed, overrides)
        for part in parts or study.parts:
            logging.warning("Row %s, seed %d", part, seed)
            measurements = list(study.measure_part(context, part))
            write_json(directory / f"{study_name}.{part}.seed{seed}.json", measurements)


def collect_study_rows(
    study_name: str, root_directory: Path, overrides: Mapping[str, Any]
) -> Iterator[list[str]]:
    """Yields a table row for each data set and row name that has stored measurements."""
    for dataset, dataset_title in (BENCHMARKS | OTHER_DATASETS).items():
        directory = _get_study_directory(root_directory, dataset, overrides)
        for runs_directory in sorted(directory.glob("*/")):
            run_paths = runs_directory.glob(f"seed*/{RUN_METADATA_FILE}")
            check_same_config(runs_directory, [read_run(path.parent) for path in run_paths])
        for part in STUDIES[study_name].parts:
            paths = sorted(directory.glob(f"{study_name}.{part}.seed*.json"))
            seed_groups_by_row: dict[str, list[list[Measurement]]] = {}
            for path in paths:
                for row_name, group in _read_measurements(path).items():
                    seed_groups_by_row.setdefault(row_name, []).append(group)
            for row_name, seed_groups in seed_groups_by_row.items():
                yield [dataset_title, row_name, *_summarize_seed_groups(seed_groups)]


def _read_measurements(path: Path) -> dict[str, list[Measurement]]:
    """Returns one seed's measurements by row name. A row may have one per subject or class."""
    measurements_by_row: dict[str, list[Measurement]] = {}
    for fields in json.loads(path.read_bytes()):
        measurement = Measurement(*fields)
        measurements_by_row.setdefault(measurement.row_name, []).append(measurement)
    return measurements_by_row


def _summarize_seed_groups(seed_groups: Sequence[Sequence[Measurement]]) -> list[str]:
    """Returns the mean in percent, the seed count, the seeds' range and the tests per seed."""
    seed_means = [float(100 * np.mean([item.value for item in group])) for group in seed_groups]
    test_counts = [sum(item.clip_count for item in group) for group in seed_groups]
    return [
        f"{np.mean(seed_means):.1f}",
        str(len(seed_means)),
        format_range(seed_means),
        str(round(np.mean(test_counts))),
    ]


def _get_study_directory(root_directory: Path, dataset: str, overrides: Mapping[str, Any]) -> Path:
    return root_directory / "_".join(filter(None, ["studies", dataset, hash_overrides(overrides)]))
