"""Training, teaching and `reproduce` keep other files, and the compilation cache is bounded."""

import os

import pytest
from helpers import SMALL_OVERRIDES

import depthjax
from depthjax.cli.main import main
from depthjax.errors import DepthjaxError, OutputPathError, RunMismatchError
from depthjax.experiments.grid import ExperimentGrid
from depthjax.experiments.paper_tables import TABLES
from depthjax.runs.metadata import read_run, write_run
from depthjax.training.processes import prune_compilation_cache


def write_seeds(run_directory, output_directory, fields_by_seed):
    """Writes the metadata of one `compact` run per seed, and returns the `methods` table's rows."""
    grid = ExperimentGrid(output_directory, "", {})
    table = TABLES["methods"]
    for seed, fields in enumerate(fields_by_seed):
        directory = grid.get_directory(table.rows["compact"], "user_clips") / f"seed{seed}"
        directory.mkdir(parents=True)
        run = read_run(run_directory)
        run.config.update_from_flattened_dict({"seed": seed, **fields})
        write_run(directory, run)
        (directory / "metrics.json").write_bytes((run_directory / "metrics.json").read_bytes())
    return list(grid.collect_rows(table))


@pytest.mark.parametrize(
    "name",
    [
        "run.json",
        "trained_on.json",
        "metrics.json",
        "predictions.csv",
        "report.html",
        "calibration.safetensors",
        "folds/1/trained_on.json",
    ],
)
def test_training_keeps_foreign_file(user_data, tmp_path, name):
    path = tmp_path / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("{}")
    with pytest.raises(DepthjaxError, match=name.removesuffix("/trained_on.json")):
        depthjax.train(data=user_data, workdir=tmp_path, overrides=SMALL_OVERRIDES)
    assert path.read_text() == "{}"


@pytest.mark.parametrize("relative_path", [".", "wave", "wave/run"])
def test_workdir_among_clips_is_rejected(user_data, relative_path):
    paths = set(user_data.rglob("*"))
    with pytest.raises(OutputPathError, match="data directory"):
        depthjax.train(data=user_data, workdir=user_data / relative_path, overrides=SMALL_OVERRIDES)
    assert set(user_data.rglob("*")) == paths


def test_teaching_into_class_directory_is_rejected(run, user_data):
    with pytest.raises(OutputPathError, match="data directory"):
        depthjax.teach(run, user_data, user_data / "wave/run")


@pytest.mark.parametrize("name", ["methods.md", "methods.csv", "unknown.md", "cost.csv"])
def test_reproduce_keeps_foreign_file(tmp_path, name, capsys):
    path = tmp_path / name
    path.write_text("path,label\n")
    assert main(["reproduce", path.stem, f"--workdir={tmp_path}"]) == 1
    assert name in capsys.readouterr().err
    assert path.read_text() == "path,label\n"


def test_reproduce_replaces_own_table_unless_annotated(tmp_path):
    command = ["reproduce", "methods", f"--workdir={tmp_path}"]
    assert [main(command), main(command)] == [0, 0]
    with (tmp_path / "methods.md").open("a") as file:
        file.write("\nA user's note.\n")
    assert main(command) == 1


@pytest.mark.parametrize("fields", [{"train.learning_rate": 0.5}, {"train.epochs": 99}])
def test_seeds_with_different_configs_are_rejected(run, tmp_path, fields):
    with pytest.raises(RunMismatchError, match=next(iter(fields))):
        write_seeds(run, tmp_path, [{}, fields])


def test_seeds_may_differ_in_runtime_and_data_path(run, tmp_path):
    rows = write_seeds(run, tmp_path, [{}, {"runtime.cpu_devices": 2, "data.path": "moved"}])
    assert "2" in [row[4] for row in rows]


def test_pruning_keeps_most_recently_used_entries(tmp_path):
    access_times = {"old-cache": 10, "read-cache": 30, "new-cache": 20, "notes.txt": 1}
    for name, access_time in access_times.items():
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, (access_time, 1))
    prune_compilation_cache(tmp_path, 250)
    assert {path.name for path in tmp_path.iterdir()} == {"read-cache", "new-cache", "notes.txt"}
