"""Interprets the columns that are particular to the aggregated events export of BORIS."""

from itertools import accumulate

from depthjax.datasets.entries import Segment
from depthjax.datasets.manifest_cells import Cell, normalize_title, parse_number
from depthjax.errors import ManifestError
from depthjax.io.spreadsheets import get_cell

_TIME_TOLERANCE_SECONDS = 0.001  # BORIS writes three decimals


class BorisExport:
    """Converts rows from the time of an observation to that of a media file.

    An observation plays its media files in sequence, and its times continue across them.
    """

    def __init__(self, header: list[str]) -> None:
        self._indices = {normalize_title(title): index for index, title in enumerate(header)}
        self._first_paths: dict[str, str] = {}  # by observation ID

    def convert_row(
        self, row: list[str], cells: dict[str, str], segment: Segment | None
    ) -> tuple[dict[str, str], Segment | None]:
        """Returns the row's cells, by canonical column name, and its segment in the media file."""
        if cells["path"] in ("NA", "Not found"):
            raise ManifestError(f"the event must have a media file, got '{cells['path']}'")
        cells = dict(cells)
        if cells.get("subject") == "No focal subject":
            cells["subject"] = ""
        file_index = 0
        durations = _split_playlist(self._get_text(row, "mediadurations"))
        if len(durations) > 1 and segment:
            file_index, segment = _locate_in_playlist(segment, durations)
        elif not durations:
            self._check_single_file(self._get_text(row, "observationid"), cells["path"])
        frame_rates = _split_playlist(cells.get("fps", ""))
        cells["fps"] = frame_rates[file_index] if file_index < len(frame_rates) else ""
        return cells, segment

    def check_is_state_event(self, row: list[str]) -> None:
        """Raises `ManifestError` for a point event, which contains no frames."""
        if self._get_text(row, "behaviortype").upper() == "POINT":
            raise ManifestError(
                "'Behavior type' must be STATE, got POINT, which has no duration. Export "
                "aggregated events of state behaviors only, or delete the POINT rows"
            )

    def _get_text(self, row: list[str], title: str) -> str:
        return get_cell(row, self._indices[title]) if title in self._indices else ""

    def _check_single_file(self, observation_id: str, path: str) -> None:
        first_path = self._first_paths.setdefault(observation_id, path)
        if observation_id and path != first_path:
            raise ManifestError(
                f"the observation '{observation_id}' has several media files, {first_path} and "
                f"{path}, so its times require the column 'Media duration (s)'. Export it with "
                "BORIS 8 or later"
            )


def is_boris_header(header: list[str]) -> bool:
    """Returns whether a table has the columns of an export of BORIS."""
    titles = set(map(normalize_title, header))
    return "behavior" in titles and bool(titles & {"mediafile", "mediafilename", "mediafilepath"})


def _split_playlist(text: str) -> list[str]:
    """Returns the values for the first player's files. "|" separates players, and ";" files."""
    return [] if text in ("", "NA") else [value.strip() for value in text.split("|")[0].split(";")]


def _locate_in_playlist(segment: Segment, durations: list[str]) -> tuple[int, Segment]:
    """Returns the index of the file that contains `segment`, and the segment relative to it."""
    seconds = [parse_number(Cell("Media duration (s)", duration)) for duration in durations]
    boundaries = [round(boundary, 3) for boundary in accumulate(seconds, initial=0.0)]
    file_index = sum(boundary <= segment.start for boundary in boundaries[1:-1])
    file_start, file_end = boundaries[file_index : file_index + 2]
    if segment.is_in_frames or segment.end > file_end + _TIME_TOLERANCE_SECONDS:
        raise ManifestError(
            f"the event must be within one media file, seconds {file_start:.10g} to "
            f"{file_end:.10g}, got {segment}. Split or shorten it"
        )
    start, end = round(segment.start - file_start, 3), round(segment.end - file_start, 3)
    return file_index, segment._replace(start=start, end=end)
