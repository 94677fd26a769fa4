"""Maps file suffixes to readers, and unsupported suffixes to conversion advice."""

from collections.abc import Callable, Iterable
from pathlib import PurePath

from depthjax.io.readers import arrays, bags, images, pgm, raw, video
from depthjax.io.recording import Recording, Source

Reader = Callable[[Source], Recording]

# Formats whose files contain exactly one frame.
IMAGE_READERS: dict[str, Reader] = {
    ".png": images.open_png,
    ".pgm": pgm.open_pgm,
    ".raw": raw.open_realsense_raw,
}
TIFF_SUFFIXES = (".tif", ".tiff")
# Formats whose files contain either a clip or one frame.
ARRAY_READERS: dict[str, Reader] = {
    ".bin": raw.open_msr_bin,
    ".mat": arrays.open_mat,
    ".npy": arrays.open_npy,
    ".npz": arrays.open_npz,
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), arrays.open_hdf5),
    **dict.fromkeys(TIFF_SUFFIXES, images.open_tiff),
}
VIDEO_READERS: dict[str, Reader] = dict.fromkeys(
    (".mkv", ".avi", ".mov", ".nut", ".mp4"), video.open_video
)
BAG_READERS: dict[str, Reader] = dict.fromkeys((".bag", ".db3", ".mcap"), bags.open_bag)
FRAME_READERS = IMAGE_READERS | ARRAY_READERS
READERS = FRAME_READERS | VIDEO_READERS | BAG_READERS
ARCHIVE_SUFFIX = ".zip"  # the suffix of an archive of frame files
CLIP_SUFFIXES = {*ARRAY_READERS, *VIDEO_READERS, *BAG_READERS, ARCHIVE_SUFFIX}  # can contain a clip

_SYSTEM_PREFIXES = (".", "__MACOSX", "__pycache__", "@eaDir", "~$", "$RECYCLE", "lost+found")
_SYSTEM_NAMES = ("thumbs.db", "desktop.ini")

_AS_PNG = "as 16-bit PNG frames"
_PNG_REMEDY = f"export its depth {_AS_PNG}"
_NUMPY_REMEDY = "save the depth with numpy.save"
_RAW_DEPTH_REMEDY = f"export the camera's raw depth {_AS_PNG}"
_TIFF_REMEDY = "convert each frame to a floating-point TIFF"


def _index_by_suffix(*rows: tuple[str, str, str]) -> dict[str, str]:
    """Expands (space-separated suffixes, format name, remedy) rows to one message per suffix."""
    return {
        suffix: f"{format_name}; {remedy}"
        for suffixes, format_name, remedy in rows
        for suffix in suffixes.split()
    }


# In a data set, such a file is reported as an unreadable clip instead of being ignored.
UNSUPPORTED_RECORDING_FORMATS = _index_by_suffix(
    (".oni", "an OpenNI recording", f"export its depth with OpenNI 2 {_AS_PNG}"),
    (".xef .xrf .xed", "a Kinect Studio recording", _PNG_REMEDY),
    (".svo .svo2", "a ZED recording", f"export its depth with the ZED SDK {_AS_PNG}"),
    (".r3d", "a Record3D recording", _PNG_REMEDY),
    (".rrf", "a Royale recording", f"export its depth with the Royale SDK {_AS_PNG}"),
    (".klg .sens .vrs", "a sensor log", _PNG_REMEDY),
    (".active", "an unfinished ROS bag", "run `rosbag reindex`, and rename it to .bag"),
    (".pkl .pickle .pt .pth", "a pickle, which could execute code", _NUMPY_REMEDY),
)
_UNSUPPORTED_FORMATS = UNSUPPORTED_RECORDING_FORMATS | _index_by_suffix(
    (".exr", "OpenEXR", _TIFF_REMEDY),
    (".pfm", "a portable float map", _TIFF_REMEDY),
    (".ply .pcd .xyz .obj .las", "a point cloud or mesh", _RAW_DEPTH_REMEDY),
    (".jpg .jpeg", "JPEG, a lossy 8-bit image", _RAW_DEPTH_REMEDY),
    (".bmp .gif .webp .heic .ppm", "an 8-bit image", _RAW_DEPTH_REMEDY),
    (".webm .wmv .mpg .mpeg .m4v .flv", "lossy video", _RAW_DEPTH_REMEDY),
    (".rar .7z .tar .tgz .gz .xz .bz2 .zst .zstd", "a compressed archive", "extract it"),
    (".csv .txt .json .xml .yml", "text", _NUMPY_REMEDY),
    (".dat .depth", "headerless pixel data of unknown frame size", _NUMPY_REMEDY),
)


def get_suffix(path: str | PurePath) -> str:
    """Returns the path's suffix in lowercase, with its dot."""
    return PurePath(path).suffix.lower()


def describe_unsupported_format(suffix: str) -> str:
    """Returns why files with this suffix cannot be read, and how to convert them."""
    if suffix in _UNSUPPORTED_FORMATS:
        return f"{suffix} is {_UNSUPPORTED_FORMATS[suffix]}"
    return (
        f"expected a directory or zip of frames, or one of {', '.join(READERS)}, "
        f"got {suffix or 'a name without a suffix'}; {_NUMPY_REMEDY}"
    )


def is_system_file(parts: Iterable[str]) -> bool:
    """Returns whether any path component is hidden, or is OS or file manager metadata."""
    return any(part.startswith(_SYSTEM_PREFIXES) or part.lower() in _SYSTEM_NAMES for part in parts)
