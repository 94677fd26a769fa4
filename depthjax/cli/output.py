"""Output flags and formatting that several commands share."""

import json
from pathlib import Path
from typing import Any

from absl import flags

SYNTHETIC_NOTICE = " [trained on synthetic demo data]"


def define_overwrite_flag(flag_values: flags.FlagValues) -> None:
    """Defines --overwrite."""
    flags.DEFINE_bool(
        "overwrite", False, "Allow --out to replace an existing file, but no input.", flag_values
    )


def append_synthetic_notice(line: str, is_synthetic: bool) -> str:
    """Returns `line`, with a notice if the result comes from synthetic data."""
    return line + SYNTHETIC_NOTICE if is_synthetic else line


def print_metrics(metrics: dict[str, Any], *, as_json: bool) -> None:
    """Prints the result of `evaluate` or `train`, as a summary or as one line of JSON."""
    if as_json:
        print(json.dumps(metrics))
        return
    summary = f"{_format_accuracy(metrics)}, after training on {metrics['num_train']}."
    print(append_synthetic_notice(summary, metrics["synthetic"]))
    if "accepted" in metrics:
        print(
            f"Calibration error {metrics['calibration_error']:.1%}; "
            f"{metrics['accepted']:.1%} of the clips are accepted as known."
        )
    if unknown := metrics.get("unknown"):
        print(
            f"Of {unknown['num_clips']} clips of other classes, "
            f"{unknown['rejected']:.1%} are rejected as unknown."
        )
    if events := metrics.get("events"):
        print(events["summary"])
    if "validation_accuracy" in metrics:
        print(f"Validation accuracy {metrics['validation_accuracy']:.1%}.")
    if metrics["note"]:
        print(metrics["note"])
    print(f"See {Path(metrics['folder'], 'report.html')}")


def _format_accuracy(metrics: dict[str, Any]) -> str:
    if not metrics["num_test"]:
        return "No test clips of the run's classes" if "unknown" in metrics else "Untested"
    lower, upper = metrics["confidence_interval"]
    return (
        f"Accuracy {metrics['accuracy']:.1%} on {metrics['num_test']} test clips "
        f"(95% interval over {metrics['interval_over']}: {lower:.1%} to {upper:.1%})"
    )
