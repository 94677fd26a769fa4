"""Tests of `depthjax reproduce`: the accuracy tables, the cost table and the studies."""

import csv
import json
from itertools import combinations
from types import SimpleNamespace

import pytest
from helpers import (
    SMALL_OVERRIDES,
    format_override_flags,
    make_tiny_clip,
    write_bin,
    write_user_data,
)

import depthjax
from depthjax.cli.arguments import dispatch_command
from depthjax.cli.main import main
from depthjax.datasets.splits import ClipInfo
from depthjax.errors import ArgumentError, ConfigError, DepthjaxError
from depthjax.experiments.grid import ExperimentGrid, summarize_seeds
from depthjax.experiments.paper_tables import BENCHMARKS, TABLES
from depthjax.experiments.studies.few_shot import select_one_take
from depthjax.experiments.studies.subject_splits import select_training_subjects
from depthjax.experiments.studies.unknown import select_held_out_classes


def read_table_rows(output_directory):
    """Returns the rows of the only table in a directory, without the header."""
    (path,) = output_directory.glob("*.csv")
    return list(csv.reader(path.read_text().splitlines()))[1:]


def run_study(data_directory, output_directory, *arguments):
    flags = [f"--data={data_directory}", f"--workdir={output_directory}", "--seeds=0"]
    assert main(["reproduce", *arguments, *flags, *format_override_flags(SMALL_OVERRIDES)]) == 0


def make_metrics(accuracy):
    return {"accuracy": accuracy, "num_test": 10, "per_subject": {}}


def format_percent(fraction):
    return f"{100 * fraction:.1f}"


@pytest.fixture(scope="module")
def methods_table(user_data, tmp_path_factory):
    """The `methods` table, after training `compact` with seed 0 and then with seeds 0 and 1."""
    directory = tmp_path_factory.mktemp("methods")
    shared_overrides = {  # the overrides must be valid for every method
        field: value
        for field, value in SMALL_OVERRIDES.items()
        if not field.startswith(("model.", "joints."))
    }
    flags = format_override_flags(shared_overrides | {"train.epochs": 1})
    command = ["reproduce", "methods", f"--workdir={directory}", *flags]
    training_command = [*command, "compact", f"--data={user_data}"]
    assert main([*training_command, "--seeds=0"]) == 0
    (checkpoint,) = directory.glob("*/seed0/checkpoints/4")
    first_mtime_ns = checkpoint.stat().st_mtime_ns
    assert main([*training_command, "--seeds=0,1"]) == 0
    return SimpleNamespace(
        directory=directory, command=command, checkpoint=checkpoint, first_mtime_ns=first_mtime_ns
    )


def test_finished_run_is_not_retrained(methods_table):
    assert methods_table.checkpoint.stat().st_mtime_ns == methods_table.first_mtime_ns


def test_table_averages_trained_row_and_marks_others_not_run(methods_table):
    metrics_paths = methods_table.directory.glob("*/seed*/metrics.json")
    first, second = (json.loads(path.read_text())["accuracy"] for path in metrics_paths)
    rows = {
        (name, dataset): cells for name, dataset, *cells in read_table_rows(methods_table.directory)
    }
    trained_row = rows.pop(("compact", "your clips"))
    assert trained_row[:3] == ["none", format_percent((first + second) / 2), "2"]
    assert {cells[1] for cells in rows.values()} == {"not run"}
    assert rows["fourstream", "MSRAction3D"][0] == "96.0"


def test_command_without_data_prints_existing_results(methods_table, capsys):
    assert main(methods_table.command) == 0
    stdout = capsys.readouterr().out
    assert "| compact | your clips | none |" in stdout
    assert "train.epochs=1" in stdout


def test_failed_runs_are_logged_and_marked_not_run(user_data, tmp_path, caplog):
    flags = [f"--data={user_data}", f"--workdir={tmp_path}", "--config.model.weights=absent.pth"]
    assert main(["reproduce", "attention", *flags, "--seeds=0"]) == 1
    assert sum("absent.pth" in message for message in caplog.messages) == 2
    assert {row[3] for row in read_table_rows(tmp_path)} == {"not run"}


def test_only_protocol_of_selected_row_is_built(tmp_path, monkeypatch):
    monkeypatch.setenv("DEPTHJAX_CACHE", str(tmp_path / "cache"))
    (tmp_path / "msr").mkdir()
    for subject in (1, 2):
        write_bin(tmp_path / "msr" / f"a01_s0{subject}_e01_sdepth.bin", make_tiny_clip(subject))
    flags = [
        "--dataset=msr_action3d",
        f"--data={tmp_path}/msr",
        "--config.model.weights=absent.pth",
    ]
    assert main(["reproduce", "ranking", "ssim-24", *flags, f"--workdir={tmp_path}"]) == 1
    info_paths = tmp_path.glob("cache/datasets/**/dataset_info.json")
    assert [json.loads(path.read_text())["configName"] for path in info_paths] == ["odd_even_all"]


# Without the `paper` variant, `keyframes` differs from `ssim-24` in `model.frames`.
@pytest.mark.parametrize(("variant", "config_count"), [("", 31), ("paper", 30)])
def test_rows_share_directory_if_and_only_if_configs_are_equal(variant, config_count, tmp_path):
    grid = ExperimentGrid(tmp_path, variant, {})
    pairs = {
        (grid.get_directory(row, dataset), grid.create_config(row, dataset).to_json())
        for table in TABLES.values()
        for row in table.rows.values()
        for dataset in BENCHMARKS
    }
    directories, configs = zip(*pairs, strict=True)
    assert len(set(directories)) == len(set(configs)) == config_count * len(BENCHMARKS)


def test_multiple_seeds_do_not_narrow_interval():
    interval = "44.4 to 97.5"  # the Clopper-Pearson interval for 8 of 10
    two_seeds = [make_metrics(0.7), make_metrics(0.9)]
    assert summarize_seeds(two_seeds) == ["80.0", "2", "70.0 to 90.0", interval]
    assert summarize_seeds([make_metrics(0.8)]) == ["80.0", "1", "", interval]


def test_average_row_uses_only_seeds_common_to_its_rows(tmp_path, monkeypatch):
    def read_fake_results(self, row, dataset):
        if row.fields["input.metric"] != "ssim":
            return {}
        key_frame_count = row.fields["input.k"]
        seeds = ["seed0", "seed1"] if key_frame_count == 16 else ["seed0"]
        return {seed: make_metrics(key_frame_count / 25) for seed in seeds}

    monkeypatch.setattr(ExperimentGrid, "_read_results", read_fake_results)
    table_rows = ExperimentGrid(tmp_path, "", {}).collect_rows(TABLES["ranking"])
    rows = {(name, dataset): cells for name, dataset, *cells in table_rows}
    assert rows["ssim, 16 to 24", "MSRAction3D"][:3] == ["94.1", "80.0", "1"]
    assert rows["correlation, 16 to 24", "UTD-MHAD"][:2] == ["93.4", "not run"]


def test_cost_table_counts_parameters_and_multiply_adds(tmp_path):
    assert main(["reproduce", "cost", f"--workdir={tmp_path}"]) == 0
    assert read_table_rows(tmp_path)[0] == ["16", "47.58", "47.58", "9.67", "9.57", "36", "not run"]


@pytest.mark.parametrize(
    ("arguments", "error_type", "named_value"),
    [
        ([], ArgumentError, "methods"),
        (["table5"], ArgumentError, "'table5'"),
        (["streams", "two"], ArgumentError, "'two'"),
        (["streams:best"], ConfigError, "'best'"),
        (["streams", "--seeds=a"], ArgumentError, "--seeds"),
        (["streams", "--config.model.streams=xy"], ConfigError, "model.streams"),
        (["streams", "--data=absent"], DepthjaxError, "absent"),
    ],
)
def test_reproduce_rejects_invalid_arguments(arguments, error_type, named_value, tmp_path):
    with pytest.raises(error_type, match=named_value):
        dispatch_command(["reproduce", *arguments, f"--workdir={tmp_path}"])


def test_select_one_take_uses_natural_order_and_wraps_around():
    clips = [ClipInfo(f"{label}{take}", label, "1", "") for label in "ab" for take in (10, 9)]
    assert [clip.name for clip in select_one_take(clips, 0)] == ["a9", "b9"]
    assert [clip.name for clip in select_one_take(clips, 3)] == ["a10", "b10"]


def test_three_seeds_hold_out_each_class_once():
    subsets = [select_held_out_classes(list("abcdefg"), seed) for seed in range(3)]
    assert sorted(name for subset in subsets for name in subset) == list("abcdefg")
    assert [len(subset) for subset in subsets] == [3, 2, 2]


def test_few_shot_accuracy_matches_evaluate(user_data, tmp_path):
    run_study(user_data, tmp_path, "few_shot", "one_take", "--config.data.train_subjects=1")
    rows = {name: cells for _, name, *cells in read_table_rows(tmp_path)}
    (run_directory,) = tmp_path.glob("*/one_take_1/seed0")
    metrics = depthjax.evaluate(run_directory)
    assert (metrics["num_train"], metrics["num_test"]) == (3, 9)
    assert rows["one take a class: accuracy"] == [format_percent(metrics["accuracy"]), "1", "", "9"]


def test_held_out_study_matches_evaluate_and_teach(user_data, tmp_path):
    run_study(user_data, tmp_path, "unknown", "held_out", "--config.data.train_subjects=1")
    percentages = {name: percent for _, name, percent, *_ in read_table_rows(tmp_path)}
    (run_directory,) = tmp_path.glob("*/held_out/seed0")
    test_data = write_user_data(tmp_path / "test_data", subjects=[2, 3, 4])
    unknown = depthjax.evaluate(run_directory, test_data)["unknown"]
    assert percentages["a third held out: AUROC"] == format_percent(unknown["auroc"])

    (held_out_class,) = unknown["per_class"]
    support_data = write_user_data(tmp_path / "support_data", [held_out_class], [1])
    depthjax.teach(run_directory, support_data, tmp_path / "taught")
    class_metrics = depthjax.evaluate(tmp_path / "taught", test_data)["per_class"][held_out_class]
    expected_recall = format_percent(class_metrics["recall"])
    assert percentages["taught from one person's three clips: recall"] == expected_recall


def test_transfer_requires_other_data(user_data, tmp_path):
    with pytest.raises(ArgumentError, match="--other_data"):
        dispatch_command(["reproduce", "transfer", f"--data={user_data}", f"--workdir={tmp_path}"])


def test_seeds_enumerate_each_subject_subset_once():
    subsets = [select_training_subjects(list("abcde"), seed) for seed in range(10)]
    assert sorted(map(tuple, subsets)) == list(combinations("abcde", 3))


def test_seed_beyond_subset_count_is_rejected():
    with pytest.raises(ArgumentError, match=r"--seeds.*\b9\b"):
        select_training_subjects(list("abcde"), 10)


def test_splits_study_trains_on_subjects_selected_by_seed(user_data, tmp_path):
    run_study(user_data, tmp_path, "splits")
    (run_directory,) = tmp_path.glob("*/halves/seed0")
    metrics = depthjax.evaluate(run_directory)
    training_subjects = set("1234") - metrics["per_subject"].keys()
    assert training_subjects == set(select_training_subjects(list("1234"), 0))
    expected_row = ["your clips", "accuracy", format_percent(metrics["accuracy"]), "1", "", "6"]
    assert read_table_rows(tmp_path) == [expected_row]
