"""Trains a run from a config, and evaluates it."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from depthjax.evaluation.api import evaluate_run
from depthjax.io.read_options import IntrinsicsLike, parse_read_options
from depthjax.runs.metadata import read_resumable_run
from depthjax.training.config import SHORTHANDS, resolve_config
from depthjax.training.trainer import get_default_run_directory, set_up_training, train_run


def train(
    config: str | ConfigDict | None = None,
    *,
    workdir: str | PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    topic: str | None = None,
    intrinsics: IntrinsicsLike | None = None,
    depth_scale: float | None = None,
    trust_code: bool = False,
    **shorthands: Any,
) -> dict[str, Any]:
    """Trains or resumes a run, and evaluates it on its test split.

    If `workdir` has a checkpoint and `config` is absent or the run's shipped name, the run resumes
    with its stored config and the explicit overrides. A conflict raises `RunMismatchError`.

    Args:
        config: A shipped name or a path, with an optional `:variant`, or a config, which is not
            modified. For a new run, the default is the config of `init_from`, or else `compact`.
        workdir: The run directory; by default one under `runs/`.
        overrides: Values by dotted field, such as `{"train.epochs": 50}`.
        topic: The depth's topic, track or variable, in recordings that have several.
        intrinsics: FX, FY, CX and CY in pixels, to supply or override the recordings'.
        depth_scale: Meters per unit of depth, to supply or override the recordings'.
        trust_code: Lets the resumed run, or the `init_from` run, execute its `method.py`.
        **shorthands: The other flags of `depthjax train`, such as `data` and `seed`.

    Returns:
        The contents of `metrics.json`, and the run directory under the key `folder`. In distributed
        training, peer processes return an empty dictionary.
    """
    read_options = parse_read_options(topic, intrinsics, depth_scale)
    fields = {
        SHORTHANDS.get(name, name): value for name, value in shorthands.items() if value is not None
    }
    fields.update(overrides or {})

    data = None
    if workdir:
        run_directory = Path(workdir)
    else:
        requested = resolve_config(config, fields, trust_code=trust_code)
        data = set_up_training(requested, read_options)
        run_directory = get_default_run_directory(requested, data)

    resolved = resolve_config(config, fields, trust_code=trust_code, run_directory=run_directory)
    if stored_run := read_resumable_run(run_directory):
        read_options = read_options.fill_from(stored_run.read_options)
        data = None  # the stored config may select another protocol
    with train_run(resolved, run_directory, read_options, data=data) as (trained_run, data):
        return evaluate_run(trained_run, data) if trained_run else {}
