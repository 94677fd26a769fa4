"""Reports a data set's classes, subjects and split, and every problem with its clips.

depthjax check --data=MY_CLIPS [--out=SHEET.png]
"""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from depthjax.cli.command_arguments import (
    ArgumentKind,
    CommandArguments,
    define_data_flags,
    define_read_flags,
    define_split_flags,
)
from depthjax.cli.output import define_overwrite_flag

if TYPE_CHECKING:
    from depthjax.datasets.check import DatasetReport

ACCEPTED_ARGUMENTS = ArgumentKind.ONLY_FLAGS


def define_flags(flag_values: flags.FlagValues) -> None:
    """Defines the flags of `depthjax check`."""
    define_data_flags(flag_values)
    define_split_flags(flag_values)
    define_read_flags(flag_values)
    flags.DEFINE_string(
        "out", None, "Write a contact sheet of the detected people: .png or .jpg.", flag_values
    )
    define_overwrite_flag(flag_values)


def run(arguments: CommandArguments) -> int:
    """Prints the report, and returns 1 if the data set has any problem."""
    from depthjax.datasets.check import check_dataset
    from depthjax.detection.body_model import load_body_model
    from depthjax.tracking.performers import PerformerSelector
    from depthjax.training import processes
    from depthjax.visualization import person_counts
    from depthjax.visualization.image_output import ImageOutput

    options = arguments.flags
    output = None
    if options.out:
        output = ImageOutput(
            Path(options.out),
            _list_input_paths(arguments),
            command="check",
            suffixes=person_counts.CONTACT_SHEET_SUFFIXES,
            overwrite=options.overwrite,
        )
    processes.use_compilation_cache()
    count_people = partial(
        person_counts.count_people,
        selector=PerformerSelector(load_body_model()),
        draw_thumbnail=bool(options.out),
    )
    report = check_dataset(
        *arguments.get_data_arguments(),
        inspect_clip=count_people,
        folds=options.folds or 0,
        train_subjects=options.train_subjects or "",
        validation_subjects=options.validation_subjects or "",
    )
    _print_clip_counts("class", report.clip_counts_by_class)
    _print_clip_counts("subject", report.clip_counts_by_subject)

    named_counts = [(clip.name, count) for clip, count in report.inspections]
    count_by_digest = {clip.digest: count for clip, count in report.inspections}
    training_clips = report.split.train if report.split else list(dict(report.inspections))
    summary, detection_problems = person_counts.summarize_person_counts(
        named_counts, [count_by_digest[clip.digest] for clip in training_clips]
    )
    print(summary)
    _print_split(report)
    if output:
        person_counts.write_contact_sheet(output, named_counts)
        print(f"Wrote {options.out}")

    problems = report.problems + detection_problems
    for problem in problems:
        print(problem)
    print(f"{report.clip_counts_by_class.total()} clips; problems: {len(problems)}.")
    return 1 if problems else 0


def _list_input_paths(arguments: CommandArguments) -> Iterator[Path]:
    """Yields the manifest or archive, if there is one, and each clip's file or directory."""
    from depthjax.datasets import get_builder_class, resolve_dataset_name
    from depthjax.datasets.clip_set import resolve_builder_protocol, resolve_source

    dataset, data, protocol = arguments.get_data_arguments()[:3]
    name, source = resolve_dataset_name(dataset, data), resolve_source(data)
    if Path(source).is_file():
        yield Path(source)
    entries = get_builder_class(name).list_entries(source, resolve_builder_protocol(name, protocol))
    yield from (entry.path for entry in entries)


def _print_clip_counts(field_name: str, clip_counts: Mapping[str, int]) -> None:
    from natsort import natsorted

    print(f"Clips by {field_name}:" if clip_counts else f"No {field_name} is known.")
    for name, clip_count in natsorted(clip_counts.items()):
        print(f"{clip_count:7}  {name}")


def _print_split(report: "DatasetReport") -> None:
    from natsort import natsorted

    split = report.split
    if split is None:
        print(f"Training would be refused: {report.split_error}")
        return
    print("Split of the usable clips:" if report.problems else "Split:")
    subsets = {f"test of fold {number}": fold.test for number, fold in enumerate(report.folds, 1)}
    subsets |= {"train": split.train, "validation": split.validation, "test": split.test}
    for name, clips in subsets.items():
        if not clips:
            continue
        subjects = ", ".join(natsorted({clip.subject for clip in clips} - {""}))
        class_count = len({clip.label for clip in clips})
        line = f"{len(clips):7}  {name}: {class_count} classes"
        print(f"{line}; subjects {subjects}" if subjects else line)
    if split.note:
        print(split.note)
