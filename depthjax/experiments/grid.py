"""Trains the runs of an accuracy table, and collects the results of those that have finished."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from absl import logging
from ml_collections import ConfigDict

from depthjax import configs
from depthjax.errors import ConfigError, DepthjaxError, RunMismatchError
from depthjax.evaluation.metrics import compute_confidence_interval
from depthjax.experiments import api
from depthjax.experiments.paper_tables import BENCHMARKS, OTHER_DATASETS, Row, Table
from depthjax.runs.metadata import RunMetadata, find_differing_fields, read_run
from depthjax.training import processes
from depthjax.utils.filesystem import compute_fingerprint

Metrics = dict[str, Any]  # the contents of a `metrics.json`

NOT_RUN = "not run"
HEADER = ("row", "data", "published", "ours", "seeds", "lowest to highest", "95% interval")


@dataclass(frozen=True)
class ExperimentGrid:
    """The runs for each row, data set and seed. Rows with the same config share their runs."""

    root_directory: Path
    variant: str  # of the papers' configs, such as `paper`; "" for the default
    overrides: Mapping[str, Any]  # apply to every row

    def create_config(self, row: Row, dataset: str) -> ConfigDict:
        """Returns the config of a row on a data set, without its seed and data path."""
        has_variant = self.variant and row.config_name in ("fourstream", "keyframes")
        config_spec = f"{row.config_name}:{self.variant}" if has_variant else row.config_name
        protocol = row.msr_protocol if dataset == "msr_action3d" else ""
        data_fields = {"data.dataset": dataset, "data.protocol": protocol}
        return configs.load_config(config_spec, {**data_fields, **row.fields, **self.overrides})

    def get_directory(self, row: Row, dataset: str) -> Path:
        """Returns the directory that contains one run per seed of a row on a data set."""
        check_overrides(self.overrides, list(row.fields))
        base_config = self.create_config(row._replace(fields={}), dataset)
        defaults = dict(configs.flatten_config(base_config))
        name_parts = [defaults["name"], dataset, defaults["data.protocol"]]
        name_parts += [
            f"{field}={value}" for field, value in row.fields.items() if defaults[field] != value
        ]
        name_parts.append(hash_overrides(self.overrides))
        return self.root_directory / "_".join(filter(None, name_parts))

    def train_rows(
        self, rows: Mapping[str, Row], dataset: str, data_path: str, seeds: Sequence[int]
    ) -> Iterator[bool]:
        """Trains each row with each seed, and yields whether the run succeeded.

        A failure is logged, and does not stop the remaining runs.
        """
        processes.use_cpu_devices(
            max(self.create_config(row, dataset).runtime.cpu_devices for row in rows.values())
        )
        for seed in seeds:
            for row_name, row in rows.items():
                config = self.create_config(row, dataset)
                config.seed = seed
                config.data.path = data_path
                logging.warning("Row %s, seed %d", row_name, seed)
                try:
                    api.train(config, workdir=self.get_directory(row, dataset) / f"seed{seed}")
                except DepthjaxError as error:
                    logging.error("depthjax: %s", error)
                    yield False
                else:
                    yield True

    def collect_rows(self, table: Table) -> Iterator[list[str]]:
        """Yields the output rows for every benchmark, and for other data sets that have results."""
        row_groups = {name: [name] for name in table.rows} | dict(table.averages)
        for dataset, dataset_title in (BENCHMARKS | OTHER_DATASETS).items():
            results = {name: self._read_results(row, dataset) for name, row in table.rows.items()}
            if dataset in OTHER_DATASETS and not any(results.values()):
                continue
            for group_name, row_names in row_groups.items():
                published = _format_published([table.rows[name] for name in row_names], dataset)
                common_seeds = set.intersection(*(set(results[name]) for name in row_names))
                seed_means = [
                    _average_metrics([results[name][seed] for name in row_names])
                    for seed in sorted(common_seeds)
                ]
                yield [group_name, dataset_title, published, *summarize_seeds(seed_means)]

    def _read_results(self, row: Row, dataset: str) -> dict[str, Metrics]:
        """Returns the metrics of each finished and evaluated run, by its directory's name."""
        directory = self.get_directory(row, dataset)
        paths = sorted(directory.glob("seed*/metrics.json"))
        paths = [path for path in paths if path.parent.name.removeprefix("seed").isdecimal()]
        runs = [read_run(path.parent) for path in paths]
        if len({compute_fingerprint(run.clips) for run in runs}) > 1:
            raise RunMismatchError(
                f"The runs in {directory} must have the same data, but their clips differ. "
                "Move the outdated runs out of that directory."
            )
        check_same_config(directory, runs)
        results = {path.parent.name: json.loads(path.read_bytes()) for path in paths}
        return {
            seed: metrics
            for seed, metrics in results.items()
            if metrics.get("finished", True) and metrics.get("accuracy") is not None
        }


def check_same_config(directory: Path, runs: Sequence[RunMetadata]) -> None:
    """Raises `RunMismatchError` unless the configs of `runs` differ only in their seeds."""
    if fields := find_differing_fields(runs):
        raise RunMismatchError(
            f"The runs in {directory} must have the same config, but they differ in "
            f"{', '.join(fields)}. Move the outdated runs out of that directory."
        )


def check_overrides(overrides: Mapping[str, Any], row_fields: Sequence[str] = ()) -> None:
    """Raises `ConfigError` if `overrides` sets the seed, the data or one of `row_fields`."""
    if conflicts := overrides.keys() & {*row_fields, "seed", "data.dataset", "data.path"}:
        raise ConfigError(f"--config.{min(conflicts)} cannot be overridden: the table sets it.")


def hash_overrides(overrides: Mapping[str, Any]) -> str:
    """Returns a directory name suffix that identifies `overrides`, or "" if there are none."""
    return compute_fingerprint(sorted(overrides.items()))[:8] if overrides else ""


def format_range(values: Sequence[float]) -> str:
    """Returns "MIN to MAX", or "" for a single value."""
    return f"{min(values):.1f} to {max(values):.1f}" if len(values) > 1 else ""


def summarize_seeds(results: Sequence[Metrics]) -> list[str]:
    """Returns the mean accuracy in percent, the seed count, the range and the mean's interval.

    Seeds share their test clips, so they are averaged first and never narrow the interval.
    """
    if not results:
        return [NOT_RUN, "0", "", ""]
    percentages = [100 * metrics["accuracy"] for metrics in results]
    mean = _average_metrics(results)
    subject_groups = [
        np.full(subject["support"], subject["accuracy"]) for subject in mean["per_subject"].values()
    ]
    pooled_group = np.full(mean["num_test"], mean["accuracy"])
    lower, upper = compute_confidence_interval(subject_groups or [pooled_group])
    interval = f"{100 * lower:.1f} to {100 * upper:.1f}"
    return [f"{np.mean(percentages):.1f}", str(len(results)), format_range(percentages), interval]


def _format_published(rows: Sequence[Row], dataset: str) -> str:
    """Returns the mean of the rows' published accuracies on a data set, or "none"."""
    accuracies = [
        accuracy
        for row in rows
        for benchmark, accuracy in zip(BENCHMARKS, row.published_accuracies, strict=True)
        if benchmark == dataset and accuracy
    ]
    return f"{np.mean(accuracies):.1f}" if accuracies else "none"


def _average_metrics(results: Sequence[Metrics]) -> Metrics:
    """Averages the overall and per-subject accuracies of runs with the same test clips."""
    per_subject = {}
    for subject, subject_metrics in results[0]["per_subject"].items():
        accuracies = [metrics["per_subject"][subject]["accuracy"] for metrics in results]
        per_subject[subject] = {**subject_metrics, "accuracy": np.mean(accuracies)}
    accuracy = np.mean([metrics["accuracy"] for metrics in results])
    return {**results[0], "accuracy": accuracy, "per_subject": per_subject}
