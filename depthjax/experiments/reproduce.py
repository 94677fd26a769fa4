"""Runs the experiments of a named table, and writes the table as Markdown and CSV."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from depthjax.datasets import resolve_dataset_name
from depthjax.datasets.clip_set import ClipSet
from depthjax.errors import ArgumentError, OutputPathError
from depthjax.experiments import cost, grid
from depthjax.experiments.paper_tables import TABLES
from depthjax.experiments.studies import runner as studies
from depthjax.io.spreadsheets import write_csv
from depthjax.utils.filesystem import compute_fingerprint, write_text

_HEADERS: dict[str, Sequence[str]] = {
    **dict.fromkeys(TABLES, grid.HEADER),
    "cost": cost.HEADER,
    **dict.fromkeys(studies.STUDIES, studies.HEADER),
}
TABLE_NAMES = tuple(_HEADERS)


class TableOutput(NamedTuple):
    """A written table."""

    markdown: str
    markdown_path: Path  # the CSV file has the same stem
    failure_count: int = 0  # of training runs


@dataclass(frozen=True)
class _TableWriter:
    """Writes a table to files whose stem identifies its name, variant and overrides."""

    output_directory: Path
    table_name: str
    variant: str
    overrides: Mapping[str, Any]
    header: Sequence[str]

    @property
    def markdown_path(self) -> Path:
        """The path of the Markdown file. The CSV file has the same stem."""
        name_parts = [self.table_name, self.variant]
        if self.overrides:
            name_parts.append(compute_fingerprint(self._format_overrides())[:8])
        return self.output_directory / f"{'-'.join(filter(None, name_parts))}.md"

    def check_paths(self) -> None:
        """Raises `OutputPathError` if either file exists and is not a table of this writer."""
        path = self.markdown_path
        if path.exists():
            table = "".join(_read_lines(path)[2:])  # follows the caption and a blank line
            has_only_rows = all(line.startswith("|") for line in table.splitlines())
            if not (has_only_rows and table.startswith(format_markdown_table(self.header, []))):
                raise _create_foreign_file_error(path)
        path = path.with_suffix(".csv")
        if path.exists() and next(csv.reader(_read_lines(path)[:1]), None) != list(self.header):
            raise _create_foreign_file_error(path)

    def write(self, title: str, rows: Iterable[list[str]]) -> TableOutput:
        """Writes the Markdown file and the CSV file, or replaces their previous versions."""
        rows = list(rows)
        caption = f"{title}."
        if self.overrides:
            caption += f" Overrides: `{' '.join(self._format_overrides())}`."
        markdown = f"{caption}\n\n{format_markdown_table(self.header, rows)}"
        self.check_paths()
        self.output_directory.mkdir(parents=True, exist_ok=True)
        write_csv(self.markdown_path.with_suffix(".csv"), self.header, rows)
        write_text(self.markdown_path, markdown)
        return TableOutput(markdown, self.markdown_path)

    def _format_overrides(self) -> list[str]:
        return [f"{field}={value}" for field, value in sorted(self.overrides.items())]


def _read_lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8-sig", errors="replace").splitlines(keepends=True)


def _create_foreign_file_error(path: Path) -> OutputPathError:
    return OutputPathError(
        f"{path} exists, and is not a table as `reproduce` writes it. Move it, or use another "
        "--workdir."
    )


def reproduce_table(
    table_spec: str,
    row_names: Sequence[str],
    *,
    output_directory: Path,
    dataset: str,
    data_path: str,
    other_data_path: str,
    seeds: Sequence[int],
    overrides: Mapping[str, Any],
) -> TableOutput:
    """Trains a table's rows on one data set, and writes the table with all results so far.

    Args:
        table_spec: TABLE or TABLE:VARIANT.
        row_names: The rows to train; all rows if empty.
        output_directory: Contains the tables and their runs.
        dataset: A data set name. If it and `data_path` are empty, nothing is trained.
        data_path: The data set's directory or manifest.
        other_data_path: The UTD-MHAD directory, for the `transfer` study.
        seeds: Each row is trained once per seed.
        overrides: Config values for every row, by dotted field.
    """
    table_name, _, variant = table_spec.partition(":")
    if table_name not in TABLES and table_spec not in TABLE_NAMES:
        raise ArgumentError(
            f"The table must be one of {', '.join(TABLE_NAMES)}, got '{table_spec}'."
        )
    _check_row_names(table_name, row_names)
    dataset = resolve_dataset_name(dataset, data_path) if dataset or data_path else ""
    writer = _TableWriter(output_directory, table_name, variant, overrides, _HEADERS[table_name])
    writer.check_paths()  # before any training

    if table_name == "cost":
        return _write_cost_table(writer, ClipSet(dataset, data_path) if dataset else None)
    if table_name in TABLES:
        return _reproduce_accuracy_table(writer, row_names, dataset, data_path, seeds)
    if dataset:
        clip_set = ClipSet(dataset, data_path, overrides.get("data.protocol", ""))
        clip_set.check_output_directory(output_directory)
        studies.run_study(
            table_name,
            row_names,
            output_directory,
            clip_set,
            other_data_path=other_data_path,
            seeds=seeds,
            overrides=overrides,
        )
    rows = studies.collect_study_rows(table_name, output_directory, overrides)
    return writer.write(studies.STUDIES[table_name].title, rows)


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Returns a Markdown table that ends in a newline."""
    separator = ["---"] * len(header)
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, separator, *rows))


def _check_row_names(table_name: str, row_names: Sequence[str]) -> None:
    valid_names: Sequence[str] = ()
    if table_name in TABLES:
        valid_names = list(TABLES[table_name].rows)
    elif table_name in studies.STUDIES:
        valid_names = studies.STUDIES[table_name].parts
    for name in row_names:
        if name not in valid_names:
            raise ArgumentError(
                f"{table_name} has no row '{name}'. Its rows: {', '.join(valid_names) or 'none'}."
            )


def _write_cost_table(writer: _TableWriter, clip_set: ClipSet | None) -> TableOutput:
    title = cost.TITLE
    if clip_set:
        prefix = "synthetic " if clip_set.synthetic else ""
        title += f", timed on {prefix}{clip_set.name}"
    return writer.write(title, cost.compute_cost_rows(clip_set, writer.overrides))


def _reproduce_accuracy_table(
    writer: _TableWriter,
    row_names: Sequence[str],
    dataset: str,
    data_path: str,
    seeds: Sequence[int],
) -> TableOutput:
    """Trains the rows, and rewrites the table after each run so that an interruption loses none."""
    table = TABLES[writer.table_name]
    experiments = grid.ExperimentGrid(writer.output_directory, writer.variant, writer.overrides)
    title = f"{table.title}: accuracy in percent, with the {writer.variant or 'default'} configs"

    def write_table() -> TableOutput:
        return writer.write(title, experiments.collect_rows(table))

    if not dataset:
        return write_table()
    rows = {name: table.rows[name] for name in row_names or table.rows}
    # Building the data set first reports invalid data once, instead of once per run.
    first_config = experiments.create_config(next(iter(rows.values())), dataset)
    clip_set = ClipSet(dataset, data_path, first_config.data.protocol)
    clip_set.check_output_directory(writer.output_directory)
    output = write_table()
    failure_count = 0
    for has_succeeded in experiments.train_rows(rows, dataset, data_path, seeds):
        if not has_succeeded:
            failure_count += 1
        output = write_table()
    return output._replace(failure_count=failure_count)
