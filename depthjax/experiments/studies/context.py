"""The interface of a study, and the context that trains its runs on subsets of the data."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from depthjax.datasets import splits
from depthjax.datasets.clip_set import ClipSet
from depthjax.datasets.splits import Split
from depthjax.errors import DatasetError
from depthjax.inference.trained_run import TrainedRun
from depthjax.training import trainer
from depthjax.training.config import resolve_config


class Measurement(NamedTuple):
    """One value of a study. It is stored as a JSON array, so the field order is fixed."""

    row_name: str
    value: float  # a fraction, which the table displays in percent
    clip_count: int  # of test clips


@dataclass(frozen=True)
class ExperimentContext:
    """The data, seed and config overrides of one repetition of a study."""

    directory: Path  # of all studies' runs on this data set
    clip_set: ClipSet
    other_data_path: str  # the test data of the `transfer` study
    seed: int
    overrides: Mapping[str, Any]

    def create_split(self) -> Split:
        """Returns the split that `train` would test on with these overrides."""
        config = self._create_config()
        options = {name: config.data[name] for name in splits.SPLIT_OPTIONS}
        folds, split = splits.make_splits(self.clip_set.clips, **options)
        if len(folds) == 1:
            return folds[0]
        if folds or not split.test:
            raise DatasetError(
                "This study requires a single split with test clips, "
                f"got {len(folds)} folds and {len(split.test)} test clips."
            )
        return split

    @contextmanager
    def train_run(self, name: str, split: Split) -> Iterator[TrainedRun]:
        """Trains or resumes a regular run on `split`, which is locked until the context exits."""
        run_directory = self.directory / name / f"seed{self.seed}"
        config = self._create_config()
        with trainer.train_run(config, run_directory, transform_split=lambda _: split) as (
            model,
            _,
        ):
            assert model is not None  # studies are never distributed
            yield model

    def _create_config(self) -> ConfigDict:
        data_fields = {"data.dataset": self.clip_set.name, "data.path": self.clip_set.source}
        return resolve_config(
            None, {**self.overrides, **data_fields, "seed": self.seed}, trust_code=False
        )


class Study(NamedTuple):
    """An experiment that `depthjax reproduce` can run."""

    title: str
    parts: Sequence[str]  # the names of the parts that can be run separately
    measure_part: Callable[[ExperimentContext, str], Iterator[Measurement]]
