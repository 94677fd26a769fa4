"""The layouts, encodings and calibration of libfreenect, TUM, RealSense and Azure Kinect."""

import json
import lzma
import shutil

import av
import numpy as np
import pytest
from helpers import make_tiny_clip
from writers import write_pgm, write_png, write_raw, write_series

from depthjax import read_clip
from depthjax.errors import UnsupportedFormatError
from depthjax.io.discovery import find_clips
from depthjax.io.sources import read_depth_clip

DEPTH = make_tiny_clip(0, 6)
SECONDS = np.array([0, 0.03, 0.07, 0.1, 0.2, 0.23])
DISPARITY = np.tile(np.uint16([600, 800, 1000, 1100, 2047]), (4, 1))
MILLIMETERS = np.tile([706, 1195, 3779, 0, 0], (4, 1))  # 123.6 tan(disparity / 2842.5 + 1.1863)
# A device's calibration, and the NFOV unbinned intrinsics that the Azure Kinect SDK reports for it.
MODEL_PARAMETERS = [0.5122697949409485, 0.49451231956481934, 0.4921168386936188, 0.4921667277812958]
SDK_INTRINSICS = (503.927643, 503.978729, 332.064270, 325.880615)


def create_zip(directory):
    return shutil.make_archive(str(directory), "zip", directory.parent, directory.name)


parametrize_containers = pytest.mark.parametrize("pack", [str, create_zip])


def write_little_endian_pgm(path, frame):
    header = f"P5 {frame.shape[1]} {frame.shape[0]} 65535\n"
    path.write_bytes(header.encode() + frame.astype("<u2").tobytes())


def write_libfreenect_recording(directory):
    directory.mkdir(parents=True)
    for index, seconds in enumerate(SECONDS):
        tick_count = (2**32 + (index - 3) * 2_002_155) % 2**32  # the counter wraps around
        stem = f"{1303672921 + seconds:f}-{tick_count}"
        write_little_endian_pgm(directory / f"d-{stem}.pgm", DISPARITY)
        (directory / f"r-{stem}.ppm").write_bytes(b"P6 1 1 255\nrgb")
        (directory / f"a-{stem}.dump").write_bytes(bytes(12))
    (directory / "INDEX.txt").write_text("\n".join(path.name for path in directory.iterdir()))


def test_libfreenect_frame_is_converted_to_millimeters(tmp_path):
    write_little_endian_pgm(tmp_path / "a.pgm", DISPARITY)
    clip = read_depth_clip(tmp_path / "a.pgm")
    np.testing.assert_array_equal(clip.depth, [MILLIMETERS])
    assert clip.depth_scale == 0.001


def test_libfreenect_frame_of_covered_lens_is_blank(tmp_path):
    write_little_endian_pgm(tmp_path / "a.pgm", np.full((4, 5), 2047))
    assert not read_clip(tmp_path / "a.pgm").any()


@parametrize_containers
def test_libfreenect_recording_has_depth_and_clock(tmp_path, pack):
    write_libfreenect_recording(tmp_path / "take")
    clip = read_depth_clip(pack(tmp_path / "take"))
    np.testing.assert_array_equal(clip.depth, [MILLIMETERS] * len(SECONDS))
    np.testing.assert_allclose(clip.timestamps, SECONDS, atol=1e-6)


def test_libfreenect_recording_is_discovered_as_one_clip(tmp_path):
    write_libfreenect_recording(tmp_path / "wave" / "take")
    assert list(find_clips(tmp_path, top=True)) == [tmp_path / "wave" / "take"]


@pytest.mark.parametrize(
    "frame",
    [DEPTH[0], DISPARITY, np.full((4, 5), 2050), np.arange(20).reshape(4, 5) * 256],
    ids=["depth", "11_bit_values", "constant", "multiples_of_256"],
)
def test_big_endian_pgm_is_not_converted(tmp_path, frame):
    write_pgm(tmp_path / "a.pgm", frame)
    np.testing.assert_array_equal(read_clip(tmp_path / "a.pgm"), [frame])


def test_little_endian_pgm_of_depth_is_rejected_with_conversion_advice(tmp_path):
    write_little_endian_pgm(tmp_path / "a.pgm", np.arange(1200, 2400).reshape(30, 40))
    with pytest.raises(UnsupportedFormatError, match=r"little-endian.*offset=15"):
        read_clip(tmp_path / "a.pgm")


def test_real_libfreenect_recording_matches_formula(real_data, tmp_path):
    for path in (real_data / "formats" / "cameras" / "libfreenect_record").iterdir():
        (tmp_path / path.stem).write_bytes(lzma.decompress(path.read_bytes()))
    disparity = np.fromfile(min(tmp_path.iterdir()), "<u2", offset=17).reshape(480, 640)
    expected = np.where(disparity < 2047, 123.6 * np.tan(disparity / 2842.5 + 1.1863), 0)
    np.testing.assert_allclose(read_clip(tmp_path)[0], expected, atol=0.5)


def write_tum_recording(directory, newline="\n"):
    write_series(directory / "depth", DEPTH, "{}.png", write_png)
    write_series(directory / "rgb", np.zeros((6, 4, 4, 3), np.uint8), "{}.png", write_png)
    for modality, offset in (("depth", 0), ("rgb", np.linspace(0, 0.02, 6))):
        lines = ["# depth maps", "# file: 'a.bag'", "# timestamp filename"]
        for number, seconds in enumerate(1305031102 + SECONDS + offset, 1):
            lines.append(f"{seconds:f} {modality}/{number}.png")
        (directory / f"{modality}.txt").write_text("\n".join(lines) + "\n", newline=newline)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("get_path", [str, create_zip, lambda directory: directory / "depth"])
def test_tum_index_gives_clock_and_depth_scale(tmp_path, get_path, newline):
    write_tum_recording(tmp_path / "take", newline)
    clip = read_depth_clip(get_path(tmp_path / "take"))
    np.testing.assert_array_equal(clip.depth, DEPTH)
    np.testing.assert_allclose(clip.timestamps, SECONDS, atol=1e-6)
    assert clip.depth_scale == 0.0002


def test_tum_index_lines_of_deleted_frames_are_ignored(tmp_path):
    write_tum_recording(tmp_path)
    (tmp_path / "depth" / "2.png").unlink()
    actual = read_depth_clip(tmp_path).timestamps
    np.testing.assert_allclose(actual, np.delete(SECONDS, 1), atol=1e-6)


def test_frame_missing_from_tum_index_is_read(tmp_path):
    write_tum_recording(tmp_path)
    write_png(tmp_path / "depth" / "7.png", DEPTH[0])
    assert len(read_depth_clip(tmp_path).timestamps) == 7


def test_unrelated_text_file_is_not_a_tum_index(tmp_path):
    write_series(tmp_path / "depth", DEPTH, "{}.png", write_png)
    (tmp_path / "depth.txt").write_text("3 takes in mm\n")
    clip = read_depth_clip(tmp_path)
    assert (clip.timestamps, clip.depth_scale) == (None, None)


def write_time_of_flight_recording(directory):
    write_series(directory, DEPTH, "z_depth_{}.png", write_png)
    write_series(directory, DEPTH // 2, "amplitude_{}.png", write_png)


@parametrize_containers
def test_z_depth_frames_are_selected_over_amplitude(tmp_path, pack):
    write_time_of_flight_recording(tmp_path / "take")
    np.testing.assert_array_equal(read_clip(pack(tmp_path / "take")), DEPTH)


def test_z_depth_directory_is_selected_over_amplitude(tmp_path):
    write_series(tmp_path / "take" / "z_depth", DEPTH, "{}.png", write_png)
    write_series(tmp_path / "take" / "amplitude", DEPTH // 2, "{}.png", write_png)
    np.testing.assert_array_equal(read_clip(tmp_path / "take"), DEPTH)


def test_z_depth_and_amplitude_frames_are_discovered_as_one_clip(tmp_path):
    write_time_of_flight_recording(tmp_path / "wave" / "take")
    assert list(find_clips(tmp_path, top=True)) == [tmp_path / "wave" / "take"]


@parametrize_containers
@pytest.mark.parametrize(
    ("fx", "expected"), [("20.5", (20.5, 21, 8, 6)), ("0.000000", None), ("nan", None), ("", None)]
)
def test_realsense_raw_has_intrinsics_if_they_are_valid(tmp_path, pack, fx, expected):
    write_series(tmp_path / "take", DEPTH, "{}_Depth.raw", write_raw)
    for path in (tmp_path / "take").glob("*.csv"):
        path.write_text(f"{path.read_text()}\nIntrinsic:,\nFx,{fx}\nFy,21\nPPx,8\nPPy,6\n")
    clip = read_depth_clip(pack(tmp_path / "take"))
    assert (clip.intrinsics, clip.depth_scale) == (expected, None)


def test_real_realsense_raw_has_intrinsics(real_data):
    clip = read_depth_clip(real_data / "formats" / "cameras" / "2_Depth.raw")
    assert clip.intrinsics == (237.107925, 237.107941, 158.068771, 122.376152)


def encode_calibration():
    cameras = [
        {"Purpose": f"CALIBRATION_CameraPurpose{name}", "Intrinsics": {"ModelParameters": values}}
        for name, values in (("PhotoVideo", [0.5] * 14), ("Depth", MODEL_PARAMETERS + [0] * 10))
    ]
    return json.dumps({"CalibrationInformation": {"Cameras": cameras}}).encode() + b"\0"


def write_calibrated_video(path, frame_shape, calibration):
    with av.open(str(path), "w") as container:
        track = container.add_stream("ffv1", rate=30)
        track.codec_context.height, track.codec_context.width = frame_shape
        track.codec_context.pix_fmt = "gray16le"
        container.add_attachment("calibration.json", "application/octet-stream", calibration)
        frame = av.VideoFrame.from_ndarray(np.ones(frame_shape, np.uint16), format="gray16le")
        container.mux(track.encode(frame))
        container.mux(track.encode())


@pytest.mark.parametrize(
    ("frame_shape", "expected"),
    [
        ((576, 640), SDK_INTRINSICS),
        ((288, 320), (251.964, 251.989, 165.782, 162.690)),
        ((1024, 1024), (503.928, 503.979, 524.064, 505.881)),
        ((512, 512), (251.964, 251.989, 261.782, 252.690)),
    ],
)
def test_azure_kinect_intrinsics_match_depth_mode(tmp_path, frame_shape, expected):
    write_calibrated_video(tmp_path / "a.mkv", frame_shape, encode_calibration())
    clip = read_depth_clip(tmp_path / "a.mkv")
    assert clip.intrinsics == pytest.approx(expected, abs=1e-3)
    assert clip.depth_scale == 0.001


@pytest.mark.parametrize(
    ("frame_shape", "calibration"),
    [((240, 320), encode_calibration()), ((288, 320), b"{"), ((288, 320), b"[]")],
    ids=["resized", "truncated", "other_schema"],
)
def test_video_with_unusable_calibration_has_no_intrinsics(tmp_path, frame_shape, calibration):
    write_calibrated_video(tmp_path / "a.mkv", frame_shape, calibration)
    assert read_depth_clip(tmp_path / "a.mkv").intrinsics is None


def test_real_azure_kinect_recording_has_calibration(real_data):
    clip = read_depth_clip(real_data / "formats" / "cameras" / "azure_kinect.mkv")
    assert clip.intrinsics == pytest.approx((504.61, 504.73, 332.78, 348.83), abs=0.01)
    assert clip.depth_scale == 0.001
