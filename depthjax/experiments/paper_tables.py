"""The rows of each accuracy table, and the accuracies that the papers report for them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

# Display titles by data set name.
BENCHMARKS = {"msr_action3d": "MSRAction3D", "utd_mhad": "UTD-MHAD", "dha": "DHA"}
OTHER_DATASETS = {"user_clips": "your clips", "demo": "synthetic demo"}


class Row(NamedTuple):
    """One config in a table."""

    config_name: str
    fields: Mapping[str, Any]  # overrides of the config, by dotted field
    # In percent, in the order of `BENCHMARKS`; None where the paper reports none.
    published_accuracies: tuple[float | None, ...] = (None, None, None)
    msr_protocol: str = "odd_even"


class Table(NamedTuple):
    """A comparison of configs."""

    title: str
    rows: dict[str, Row]
    averages: Mapping[str, Sequence[str]] = {}  # extra rows: the per-seed mean of the named rows


# The published accuracies by ranking metric and key-frame count.
_RANKING_ACCURACIES = {
    ("ssim", 16): (93.5, 94.2, 92.2),
    ("ssim", 20): (94.2, 94.4, 93.0),
    ("ssim", 24): (94.6, 94.7, 93.5),
    ("correlation", 16): (92.4, 93.3, 91.7),
    ("correlation", 20): (93.1, 93.5, 92.6),
    ("correlation", 24): (93.8, 93.5, 92.2),
}


def _create_four_stream_row(
    field: str, value: Any, msr_accuracy: float, dha_accuracy: float
) -> Row:
    return Row("fourstream", {field: value}, (msr_accuracy, None, dha_accuracy))


def _create_ranking_row(metric: str, key_frame_count: int) -> Row:
    accuracies = _RANKING_ACCURACIES.get((metric, key_frame_count), (None, None, None))
    fields = {"input.metric": metric, "input.k": key_frame_count, "model.frames": 0}
    return Row("keyframes", fields, accuracies, "odd_even_all")


_FOUR_STREAM_ROW = Row("fourstream", {}, (96.0, None, 95.2))
_KEY_FRAME_ROW = Row("keyframes", {}, _RANKING_ACCURACIES["ssim", 24], "odd_even_all")
_RANKING_METRICS = ("ssim", "correlation", "uniform")

TABLES = {
    "methods": Table(
        "The three methods",
        {
            "compact": Row("compact", {}),
            "fourstream": _FOUR_STREAM_ROW,
            "keyframes": _KEY_FRAME_ROW,
        },
    ),
    "streams": Table(
        "Streams (the four-stream paper's table 5)",
        {
            "depth": _create_four_stream_row("model.streams", "depth", 64.8, 82.2),
            "motion": _create_four_stream_row("model.streams", "xy,yz,xz", 93.7, 93.4),
            "all": _FOUR_STREAM_ROW,
        },
    ),
    "attention": Table(
        "Attention before or after the BLSTM (the four-stream paper's tables 1 and 3)",
        {
            "before": _create_four_stream_row("model.attention_first", True, 78.0, 90.9),
            "after": _FOUR_STREAM_ROW,
        },
    ),
    "extractors": Table(
        "Extractors (the four-stream paper's table 6)",
        {
            "densenet121": _FOUR_STREAM_ROW,
            "densenet169": _create_four_stream_row("input.extractor", "densenet169", 93.4, 93.9),
            "resnet101v2": _create_four_stream_row("input.extractor", "resnet101v2", 89.3, 91.3),
        },
    ),
    "ranking": Table(
        "Ranking and k (the key-frame paper's table 1 and figure 12, with a uniform control)",
        {
            f"{metric}-{k}": _create_ranking_row(metric, k)
            for k in range(16, 37, 4)
            for metric in _RANKING_METRICS
        },
        {
            f"{metric}, 16 to 24": [f"{metric}-{k}" for k in (16, 20, 24)]
            for metric in _RANKING_METRICS
        },
    ),
    "backbones": Table(
        "Backbones (the key-frame paper's figure 5, which only plots them)",
        {
            "resnext101": _KEY_FRAME_ROW,
            **{
                name: Row(f"keyframes:{name}", {}, msr_protocol="odd_even_all")
                for name in ("c3d", "i3d", "r2plus1d", "x3d", "fcnn")
            },
        },
    ),
}
