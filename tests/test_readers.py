"""Decoding each file format, and rejecting damaged, unsupported and non-depth files."""

import gc
import lzma
import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
import scipy.io
import tifffile
from helpers import make_tiny_clip, render_action, write_bin, write_frames
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from writers import write_bag, write_pgm, write_raw, write_series, write_video, write_zip

from depthjax import DepthClip, errors, read_clip, read_frames
from depthjax.io.recording import Source
from depthjax.io.sources import translate_read_errors
from depthjax.preprocessing.frames import quantize_clip

DEPTH = make_tiny_clip(0, 10)
EIGHT_BIT_DEPTH = (255 - DEPTH // 16).astype(np.uint8)


def write_mat_v73(path, clip):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["anything"] = clip.transpose(0, 2, 1).astype(np.float64)


def write_hdf5(path, clip):
    with h5py.File(path, "w") as file:
        file["camera/depth"] = clip
        file["camera/ir"] = clip // 2
        file["K"] = np.eye(3)


def write_placeholder(path):
    path.parent.mkdir(exist_ok=True)
    path.write_text("x")


def truncate_file(path, kept_fraction):
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])


INTEGER_WRITERS = {
    "clip.bin": write_bin,
    "v5.mat": lambda path, clip: scipy.io.savemat(path, {"x": clip.transpose(1, 2, 0), "fps": 30}),
    "time_first.mat": lambda path, clip: scipy.io.savemat(path, {"depth": clip}),
    "clip.npy": np.save,
    "time_last.npy": lambda path, clip: np.save(path, clip.transpose(1, 2, 0)),
    "fortran.npy": lambda path, clip: np.save(path, np.asfortranarray(clip.astype(">i4"))),
    "channel.npy": lambda path, clip: np.save(path, clip[..., None]),
    "saturated.npy": lambda path, clip: np.save(path, np.where(clip, clip, 65535)),
    "int32_max.npy": lambda path, clip: np.save(path, np.where(clip, np.int32(clip), 2**31 - 1)),
    "clip.npz": lambda path, clip: np.savez(path, times=np.arange(len(clip)), frames=clip),
    "fortran.npz": lambda path, clip: np.savez_compressed(path, np.asfortranarray(clip, ">u2")),
    "clip.h5": write_hdf5,
    "generic_hdf5.mat": write_hdf5,
    "clip.TIF": lambda path, clip: tifffile.imwrite(path, clip, compression="lzw", photometric=1),
    "imagej.tif": lambda path, clip: tifffile.imwrite(path, clip, imagej=True, truncate=True),
    "big_endian.tif": lambda path, clip: tifffile.imwrite(
        path, clip, imagej=True, truncate=True, byteorder=">"
    ),
    "one_page.tif": lambda path, clip: tifffile.imwrite(path, clip, truncate=True, photometric=1),
    "clip.mkv": write_video,
    "clip.avi": write_video,
    "clip.zip": write_zip,
    "clip.bag": lambda path, clip: write_bag(path, {"/depth": ("16UC1", clip)}),
    "ros2": lambda path, clip: write_bag(path, {"/image": ("mono16", clip)}),
    "clip.db3": lambda path, clip: write_bag(path, {"/depth": ("16UC1; compressedDepth", clip)}),
    "pngs": write_frames,
    "pgms": lambda path, clip: write_series(path, clip, "{}.pgm", write_pgm),
    "raws": lambda path, clip: write_series(path, clip, "{}_Depth.raw", write_raw),
    "npys": lambda path, clip: write_series(path, clip, "{}.npy", np.save),
    "mats": lambda path, clip: write_series(
        path, clip, "f{}.mat", lambda file, frame: scipy.io.savemat(file, {"d": frame})
    ),
    "thumbs_up": lambda path, clip: write_frames(path, clip, "thumbs_up_{:03}.png"),
    "tiffs": lambda path, clip: write_frames(path, clip, "depth_{}.tiff"),
}
FLOAT_WRITERS = {
    "v73.mat": write_mat_v73,
    "clip.mcap": lambda path, clip: write_bag(path, {"/depth": ("32FC1", clip)}),
    "nan.npy": lambda path, clip: np.save(path, np.where(clip, clip / 1000, np.nan)),
    "inf.npy": lambda path, clip: np.save(path, np.where(clip, np.float32(clip), np.inf)),
    "saturated_meters.npy": lambda path, clip: np.save(path, np.where(clip, clip, 65535) / 1000),
    "1e10.npy": lambda path, clip: np.save(path, np.where(clip, clip / 1000, 1e10)),
    "float32_max.npy": lambda path, clip: np.save(path, np.where(clip, clip, np.finfo("f4").max)),
    "float64_max.npy": lambda path, clip: np.save(path, np.where(clip, clip, np.finfo("f8").max)),
    "9999.npy": lambda path, clip: np.save(path, np.where(clip, clip / 1000, 9999.0)),
    "1e6.npy": lambda path, clip: np.save(path, np.where(clip, clip, 1e6)),
}
WRITERS = INTEGER_WRITERS | FLOAT_WRITERS


@pytest.mark.parametrize("name", WRITERS)
def test_format_round_trips(tmp_path, name):
    expected = render_action("wave", 1)[:12]
    WRITERS[name](tmp_path / name, expected)
    actual = read_clip(tmp_path / name)
    assert actual.dtype == (np.float32 if name in FLOAT_WRITERS else np.uint16)
    np.testing.assert_array_equal(quantize_clip(DepthClip(actual)).depth, expected)
    np.testing.assert_array_equal(list(read_frames(tmp_path / name)), actual)


def test_compressed_inverse_depth_decodes_to_meters(tmp_path):
    clip = DEPTH.clip(500) * (DEPTH > 100)
    write_bag(tmp_path / "a.bag", {"/depth/compressedDepth": ("32FC1; compressedDepth", clip)})
    np.testing.assert_allclose(read_clip(tmp_path / "a.bag"), clip / 1000, atol=0.002)


def test_pgm_values_are_not_rescaled(tmp_path):
    write_pgm(tmp_path / "binary.pgm", np.array([[0, 300], [1000, 2]]))
    (tmp_path / "ascii.pgm").write_text("P2\n2 2\n1000\n0 300\n1000 2\n")
    for name in ("binary.pgm", "ascii.pgm"):
        assert read_clip(tmp_path / name).tolist() == [[[0, 300], [1000, 2]]]


@pytest.mark.parametrize(
    "name",
    [
        *("clip.bin", "v5.mat", "v73.mat", "clip.npy", "clip.npz", "clip.TIF", "imagej.tif"),
        *("clip.mkv", "clip.avi", "clip.h5", "clip.zip", "clip.bag", "clip.db3"),
    ],
)
@pytest.mark.parametrize("kept_fraction", [0, 0.3, 0.8])
def test_reader_rejects_truncated_file(tmp_path, name, kept_fraction):
    WRITERS[name](tmp_path / name, render_action("wave", 1))
    truncate_file(tmp_path / name, kept_fraction)
    with pytest.raises(errors.DamagedFileError, match=name):
        read_clip(tmp_path / name)


@pytest.mark.parametrize("kept_fraction", [0.5, 0.9])
def test_reader_rejects_truncated_multitrack_video(tmp_path, kept_fraction):
    write_video(tmp_path / "a.mkv", {"DEPTH": DEPTH, "IR": make_tiny_clip(1, 10)})
    truncate_file(tmp_path / "a.mkv", kept_fraction)
    with pytest.raises(errors.DamagedFileError):
        read_clip(tmp_path / "a.mkv")


def test_error_names_damaged_frame_file(tmp_path):
    write_frames(tmp_path / "clip", DEPTH)
    truncate_file(tmp_path / "clip" / "7.png", 0.5)
    with pytest.raises(errors.DamagedFileError, match=r"7\.png"):
        read_clip(tmp_path / "clip")


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    name=st.sampled_from(["clip.bin", "clip.npy", "clip.npz", "clip.TIF", "v5.mat"]),
    relative_offset=st.floats(0, 0.999),
    byte=st.integers(0, 255),
)
def test_corrupt_byte_gives_valid_depth_or_error(tmp_path_factory, name, relative_offset, byte):
    path = tmp_path_factory.mktemp("damaged") / name
    WRITERS[name](path, make_tiny_clip(0))
    data = bytearray(path.read_bytes())
    data[int(relative_offset**3 * len(data))] = byte  # cubed, to favor the header
    path.write_bytes(data)
    try:
        clip = read_clip(path)
    except errors.DepthjaxError as error:
        assert name in str(error)
    else:
        assert clip.ndim == 3
        assert np.isfinite(clip).all()
        assert (clip >= 0).all()


# File name: (writer, a value that the error message must contain).
NON_DEPTH_CASES = {
    "rgb": (lambda path: write_frames(path, np.ones((2, 8, 8, 3), np.uint8)), "channel"),
    "rgb.npy": (lambda path: np.save(path, np.ones((5, 8, 8, 3), np.uint8)), "channel"),
    "rgb.avi": (lambda path: write_video(path, DEPTH, "mpeg4", "yuv420p"), "channel"),
    "uint8.mkv": (lambda path: write_video(path, DEPTH, "ffv1", "gray"), "ffv1 in gray"),
    "uint8_pngs": (lambda path: write_frames(path, EIGHT_BIT_DEPTH), "8 bits"),
    "uint8.tif": (lambda path: tifffile.imwrite(path, EIGHT_BIT_DEPTH), "8 bits"),
    "uint8.npy": (lambda path: np.save(path, EIGHT_BIT_DEPTH), "8 bits"),
    "uint8.mat": (lambda path: scipy.io.savemat(path, {"depth": EIGHT_BIT_DEPTH}), "8 bits"),
    "uint8.bag": (
        lambda path: write_bag(path, {"/cam": ("mono8", EIGHT_BIT_DEPTH)}),
        "/cam.*mono8",
    ),
    "overflow.npy": (lambda path: np.save(path, DEPTH.astype(int) * 100), "16 bits"),
}


@pytest.mark.parametrize("name", NON_DEPTH_CASES)
def test_reader_rejects_values_that_are_not_depth(tmp_path, name):
    write_file, expected_value = NON_DEPTH_CASES[name]
    write_file(tmp_path / name)
    with pytest.raises(errors.InvalidDepthError, match=f"{name}: .*{expected_value}"):
        read_clip(tmp_path / name)


@pytest.mark.parametrize(
    ("relative_path", "format_names"),
    [
        ("notes.doc", r"\.npy.*\.doc"),
        ("a.oni", "OpenNI.*PNG"),
        ("exrs/1.exr", "OpenEXR.*TIFF"),
        ("jpegs/1.JPG", "JPEG"),
        ("kinect/a.xef", "Kinect Studio"),
    ],
)
def test_reader_rejects_unsupported_format(tmp_path, relative_path, format_names):
    write_placeholder(tmp_path / relative_path)
    name = relative_path.split("/")[0]
    with pytest.raises(errors.UnsupportedFormatError, match=f"{name}: .*{format_names}"):
        read_clip(tmp_path / name)


@pytest.mark.parametrize("matrix", [np.eye(3), DEPTH[0]], ids=["intrinsics", "image"])
def test_reader_rejects_depth_inside_matlab_struct(tmp_path, matrix):
    scipy.io.savemat(tmp_path / "a.mat", {"session": {"depth": DEPTH}, "x": matrix})
    with pytest.raises(errors.UnsupportedFormatError, match=r"a\.mat: .*session"):
        read_clip(tmp_path / "a.mat")


def test_reader_rejects_frames_of_different_shapes(tmp_path):
    write_frames(tmp_path / "clip", [DEPTH[0], DEPTH[0, 1:]])
    with pytest.raises(errors.FrameShapeError, match="frame 2"):
        read_clip(tmp_path / "clip")


def test_reader_rejects_missing_file(tmp_path):
    with pytest.raises(errors.MissingFileError, match=r"absent\.npy"):
        read_clip(tmp_path / "absent.npy")


def test_reader_rejects_raw_frame_without_metadata(tmp_path):
    (tmp_path / "a.raw").write_bytes(b"12")
    with pytest.raises(errors.MissingFileError, match=r"a\.raw: .*a_metadata\.csv"):
        read_clip(tmp_path / "a.raw")


def test_reader_rejects_empty_directory(tmp_path):
    with pytest.raises(errors.EmptyClipError):
        read_clip(tmp_path)


@pytest.mark.parametrize("name", ["clip.TIF", "tiffs"])
def test_reader_reports_missing_decoder_package(tmp_path, monkeypatch, name):
    WRITERS[name](tmp_path / name, DEPTH)
    monkeypatch.setitem(sys.modules, "tifffile", None)
    with pytest.raises(errors.MissingDependencyError):
        read_clip(tmp_path / name)


@pytest.mark.parametrize(
    ("cause", "expected_type"),
    [
        (errors.AmbiguousInputError("cause"), errors.AmbiguousInputError),
        (PermissionError(13, "Permission denied"), errors.MissingFileError),
        (FileNotFoundError(2, "No such file"), errors.MissingFileError),
        (MemoryError(), errors.SizeLimitError),
        (KeyError("cause"), errors.DamagedFileError),
    ],
)
def test_read_error_is_translated_to_subclass(tmp_path, cause, expected_type):
    source = Source(tmp_path / "a.npy")
    with pytest.raises(expected_type, match=r"a\.npy"), translate_read_errors(source):
        raise cause


def test_reader_never_unpickles(tmp_path):
    marker_path = tmp_path / "unpickled"

    class FileCreator:
        def __reduce__(self):
            return open, (str(marker_path), "w")

    np.save(tmp_path / "a.npy", np.full((2, 2, 2), FileCreator()))
    np.savez(tmp_path / "b.npz", np.full((2, 2, 2), FileCreator()))
    (tmp_path / "c.npy").write_bytes(pickle.dumps(FileCreator()))
    for name in ("a.npy", "b.npz", "c.npy"):
        with pytest.raises((errors.DamagedFileError, errors.UnsupportedFormatError)):
            read_clip(tmp_path / name)
    assert not marker_path.exists()


def test_reader_accepts_non_utf8_path(tmp_path):
    directory = tmp_path / "caf\udce9"
    write_frames(directory, DEPTH, "\udce9{}.png")
    write_video(directory / "a.mkv", DEPTH)
    write_bag(directory / "a.bag", {"/depth": ("16UC1", DEPTH)})
    for path in (directory, directory / "a.mkv", directory / "a.bag"):
        np.testing.assert_array_equal(read_clip(path), DEPTH)


def test_error_escapes_non_utf8_path(tmp_path):
    with pytest.raises(errors.MissingFileError, match=r"caf\\xe9"):
        read_clip(tmp_path / "caf\udce9" / "absent.npy")


@pytest.mark.parametrize("name", ["clip.npy", "clip.npz"])
def test_numpy_readers_are_thread_safe(tmp_path, name):
    def release_gil(*_):
        time.sleep(1e-5)

    def read_at_stack_depth(stack_depth):
        # Python 3.11's parser fails if concurrent threads have different stack depths.
        return read_at_stack_depth(stack_depth - 1) if stack_depth else read_clip(tmp_path / name)

    WRITERS[name](tmp_path / name, make_tiny_clip(0))
    original_threshold = gc.get_threshold()
    gc.callbacks.append(release_gil)
    gc.set_threshold(7, 10**6)
    try:
        with ThreadPoolExecutor(4) as pool:
            clips = list(pool.map(read_at_stack_depth, [index % 7 for index in range(200)]))
    finally:
        gc.set_threshold(*original_threshold)
        gc.callbacks.remove(release_gil)
    np.testing.assert_array_equal(clips, [make_tiny_clip(0)] * 200)


def test_real_bin_and_mat_match_scipy(real_data, real_bin):
    path = real_data / "msr_action3d" / "a01_s01_e01_sdepth.mat"
    expected = scipy.io.loadmat(path)["depth"].transpose(2, 0, 1)
    np.testing.assert_array_equal(read_clip(real_bin), expected)
    np.testing.assert_array_equal(read_clip(path), expected)


def test_real_mat_v73_matches_h5py(real_data):
    path = real_data / "formats" / "hand_v73.mat"
    with h5py.File(path) as file:
        expected = file["depth_part"][()].transpose(0, 2, 1)
    np.testing.assert_array_equal(read_clip(path), expected)


def test_real_png_frames_match_pillow(real_data):
    directory = real_data / "formats" / "png_frames"
    expected = [np.asarray(Image.open(path)) for path in sorted(directory.glob("*.png"))]
    np.testing.assert_array_equal(read_clip(directory), expected)


# The expected values below come from the files' bytes, independently of the decoder libraries.
@pytest.fixture
def camera_directory(real_data):
    return real_data / "formats" / "cameras"


def test_real_realsense_raw_matches_file_bytes(camera_directory):
    path = camera_directory / "2_Depth.raw"
    pixels = np.fromfile(path, "<u2").reshape(1, 240, 320)
    np.testing.assert_array_equal(read_clip(path), pixels * (pixels < 65535))


def test_real_ascii_pgm_matches_file_text(camera_directory, tmp_path):
    text = lzma.decompress((camera_directory / "kinect2.pgm.xz").read_bytes())
    (tmp_path / "a.pgm").write_bytes(text)
    assert read_clip(tmp_path / "a.pgm").ravel().tolist() == list(map(int, text.split()[4:]))


def test_real_azure_kinect_depth_matches_file_bytes(camera_directory):
    path = camera_directory / "azure_kinect.mkv"
    (depth,) = read_clip(path)
    assert depth.shape == (576, 640)
    assert depth.astype(">u2").tobytes() in path.read_bytes()
    assert depth[0, 0] == 0


def test_topic_selects_real_azure_kinect_infrared_track(camera_directory):
    path = camera_directory / "azure_kinect.mkv"
    (infrared,) = read_clip(path, topic="IR")
    assert infrared.mean() > 0
    assert not np.array_equal(infrared, read_clip(path)[0])


def test_real_compressed_bag_matches_embedded_png(camera_directory, tmp_path):
    path = camera_directory / "ros1_compressed_depth.bag"
    data = path.read_bytes()
    (tmp_path / "a.png").write_bytes(data[data.index(b"\x89PNG") :])
    np.testing.assert_array_equal(read_clip(path), read_clip(tmp_path / "a.png"))


def test_real_realsense_bag_has_expected_shape(camera_directory):
    assert read_clip(camera_directory / "realsense.bag").shape == (2, 480, 640)
