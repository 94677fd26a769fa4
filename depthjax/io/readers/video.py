"""The reader for lossless 16-bit video, such as the Azure Kinect's recordings."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from depthjax.errors import DamagedFileError, InvalidDepthError, UnsupportedFormatError
from depthjax.io import modality, validation, video_tag
from depthjax.io.read_options import CameraCalibration
from depthjax.io.readers import azure_kinect
from depthjax.io.recording import Recording, Source
from depthjax.io.timestamps import repair_frame_timestamps
from depthjax.structures import DepthFrame

_LOSSLESS_CODECS = {"ffv1", "ffvhuff", "rawvideo", "png", "apng", "tiff"}
_MAX_MISSING_FRAMES = 0.9  # frame periods before the declared end; more means truncation
_MAX_GUESSED_FRAME_RATE = 500
_DEFAULT_TRACK_NAME = "track"

_logger = logging.getLogger(__name__)


def open_video(source: Source) -> Recording:
    """Opens the depth track of a Matroska, AVI, MOV or NUT container."""
    with _open_depth_track(source) as (container, track):
        if video_tag.TAG_NAME in track.metadata:  # its clock is valid, and its rate only nominal
            return Recording(0, _read_frames(source))
        frame_count = track.frames
        frame_rate = track.guessed_rate or 0
        # FFmpeg can guess a far too high rate. The limits are then checked frame by frame.
        if not frame_count and frame_rate < _MAX_GUESSED_FRAME_RATE:
            frame_count = int(_get_duration_seconds(container) * frame_rate)
    return Recording(frame_count, repair_frame_timestamps(_read_frames(source)))


@contextmanager
def _open_depth_track(source: Source) -> Iterator[tuple[Any, Any]]:
    import av

    # A playlist with a video suffix must not make FFmpeg open other files or hosts.
    options = {"format_whitelist": "matroska,avi,mov,nut"}
    with source.path.open("rb") as file, av.open(file, container_options=options) as container:
        yield container, _select_depth_track(container, source)


def _index_tracks_by_name(container: Any, file_stem: str) -> dict[str, Any]:
    """Names decodable tracks by their tags, or by the file if it is a single infrared track."""
    is_infrared = len(container.streams.video) == 1 and modality.is_infrared_name(file_stem)
    default_name = file_stem if is_infrared else _DEFAULT_TRACK_NAME
    tracks: dict[str, Any] = {}
    for track in container.streams.video:
        if track.codec_context and track.codec_context.format:
            tags = {key.lower(): value for key, value in track.metadata.items()}
            name = tags.get("title") or tags.get("name") or default_name
            if name in tracks or name == _DEFAULT_TRACK_NAME:
                name = f"{name} {track.index}"
            tracks[name] = track
    return tracks


def _select_depth_track(container: Any, source: Source) -> Any:
    tracks = _index_tracks_by_name(container, source.path.stem)
    if not tracks:
        raise UnsupportedFormatError("expected at least 1 decodable video track, got 0")
    candidates = [name for name in tracks if _is_16_bit(tracks[name]) or "DEPTH" in name.upper()]
    candidates = candidates or list(tracks)[:1]  # the checks below report why it is not depth
    track = tracks[modality.select_depth_name(candidates, source.topic, "tracks")]
    codec = track.codec_context
    validation.check_frame_size(codec.height, codec.width)
    if len(codec.format.components) > 1:
        raise InvalidDepthError(validation.COLORIZED_MESSAGE)
    if not _is_16_bit(track) or codec.name not in _LOSSLESS_CODECS:
        raise InvalidDepthError(
            f"expected lossless 16-bit video, got {codec.name} in {codec.format.name}; "
            "record FFV1 in gray16le"
        )
    return track


def _is_16_bit(track: Any) -> bool:
    return track.codec_context.format.name.startswith("gray16")


def _get_duration_seconds(container: Any) -> float:
    return (container.duration or 0) / 1e6


def _read_calibration(container: Any, track: Any) -> CameraCalibration:
    """Returns the calibration in the track's tag, or in an attached file."""
    codec = track.codec_context
    if video_tag.TAG_NAME in track.metadata:
        return video_tag.parse_tag(track.metadata[video_tag.TAG_NAME], codec.width, codec.height)
    for attachment in container.streams.attachments:
        if attachment.metadata.get("filename") == azure_kinect.CALIBRATION_FILE_NAME:
            intrinsics = azure_kinect.parse_calibration(attachment.data, codec.height, codec.width)
            if intrinsics is not None:
                return CameraCalibration(intrinsics, azure_kinect.DEPTH_SCALE)
    return CameraCalibration()


def _read_frames(source: Source) -> Iterator[DepthFrame]:
    with _open_depth_track(source) as (container, track):
        calibration = _read_calibration(container, track)
        period = 1 / float(track.guessed_rate or 1)
        end_seconds = 0.0
        packet_count = 0
        # Every track is demuxed, because any of them may determine the container's duration.
        for packet in container.demux():
            if packet.pts is not None:
                duration = float(packet.duration * packet.time_base) if packet.duration else period
                end_seconds = max(end_seconds, float(packet.pts * packet.time_base) + duration)
            if packet.stream.index == track.index:
                if packet.size > 0:
                    packet_count += 1
                if packet.is_corrupt:
                    raise DamagedFileError(f"it is truncated or damaged at frame {packet_count}")
                for frame in packet.decode():
                    yield calibration.apply_to(DepthFrame(frame.to_ndarray(), frame.time))
        if video_tag.TAG_NAME in track.metadata and not container.duration:
            _logger.warning("%s is unfinished, and ends at frame %d.", source, packet_count)
        expected_seconds = _get_duration_seconds(container)
        # Only AVI and MOV store a frame count, and AVI's includes dropped frames.
        if packet_count < track.frames:
            expected_seconds = max(expected_seconds, track.frames * period)
        if expected_seconds - end_seconds > _MAX_MISSING_FRAMES * period:
            raise DamagedFileError(
                f"it is truncated: expected {expected_seconds:.2f} s, got {end_seconds:.2f} s"
            )
