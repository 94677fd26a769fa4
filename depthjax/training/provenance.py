"""Records the clips and subjects that a model was trained on, including by its source runs."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from natsort import natsorted

from depthjax.datasets.clip_set import ClipSet
from depthjax.datasets.duplicates import DuplicateIndex, compute_clip_digest
from depthjax.datasets.names import normalize_subject
from depthjax.datasets.splits import ClipInfo
from depthjax.errors import DamagedFileError
from depthjax.runs.metadata import PROVENANCE_FILE, read_run
from depthjax.utils.filesystem import write_json


class TrainingProvenance:
    """The training data of the run in `run_directory`; empty if that is None.

    Attributes:
        digests: Of the clips that the run or its source runs were trained on or taught.
        subjects: The normalized names of the subjects of those clips, except synthetic ones.
        inherited_subjects: The subset of `subjects` that comes from `init_from` or `teach`.
    """

    def __init__(self, run_directory: Path | None = None) -> None:
        self.digests: set[str] = set()
        self.subjects: set[str] = set()
        self.inherited_subjects: set[str] = set()
        self._hashes_by_digest: dict[str, str] = {}  # each clip's frame transition hashes
        if run_directory is None:
            return
        run = read_run(run_directory)
        path = run_directory / PROVENANCE_FILE
        if path.exists():  # runs of format 1 have none
            self._read_file(path)
        training_clips = [ClipInfo(*row) for row in run.clips["train"]]
        taught_clips = [ClipInfo(*row) for row in run.taught]
        self.digests = {clip.digest for clip in training_clips + taught_clips} | set(run.inherited)
        self.inherited_subjects |= _get_subjects(taught_clips)
        self.subjects = set(self.inherited_subjects)
        if not run.synthetic:
            self.subjects |= _get_subjects(training_clips)

    def find_training_clips(self, clips: Sequence[ClipInfo], data: ClipSet) -> set[ClipInfo]:
        """Returns those of `clips` that were used in training, even with frames added or removed.

        Format 1 stored no frame transition hashes, so its clips match only if they are unchanged
        apart from blank frames.
        """
        duplicate_index = DuplicateIndex(
            (hashes, digest) for digest, hashes in self._hashes_by_digest.items()
        )
        unhashed_digests = self.digests - self._hashes_by_digest.keys()

        def matches_without_blank_frames(clip: ClipInfo) -> bool:
            depth = data.read(clip).depth
            return compute_clip_digest(depth[depth.any((1, 2))]) in unhashed_digests

        return {
            clip
            for clip in clips
            if clip.digest in self.digests
            or duplicate_index.find(clip.frame_transition_hashes or "")
            or (unhashed_digests and matches_without_blank_frames(clip))
        }

    def write_extended(self, training_clips: Iterable[ClipInfo], run_directory: Path) -> None:
        """Writes the provenance of a run that starts from this one and adds `training_clips`."""
        new_hashes = {clip.digest: clip.frame_transition_hashes for clip in training_clips}
        fields = {
            "inherited_subjects": natsorted(self.subjects),
            "traces": self._hashes_by_digest | new_hashes,
        }
        write_json(run_directory / PROVENANCE_FILE, fields)

    def _read_file(self, path: Path) -> None:
        try:
            fields = json.loads(path.read_bytes())
            self._hashes_by_digest = dict(fields.get("traces", {}))
            self.inherited_subjects = set(fields.get("inherited_subjects", ()))
        except (ValueError, TypeError, AttributeError) as error:
            raise DamagedFileError(f"{path} is damaged: {error}.") from error


def _get_subjects(clips: Iterable[ClipInfo]) -> set[str]:
    return {normalize_subject(clip.subject) for clip in clips} - {""}
