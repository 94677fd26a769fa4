"""Writes synthetic clips in the formats that camera software produces."""

import io
import struct
import zipfile

import av
import numpy as np
from PIL import Image
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

# compressedDepth's quantization parameters for a range of 10 m.
INVERSE_DEPTH_SCALE = 10100.0
INVERSE_DEPTH_OFFSET = -1009.0

BAG_START_TIME = 1_700_000_000 * 10**9  # nanoseconds
BAG_FRAME_INTERVAL = 40_000_000  # nanoseconds


def write_series(directory, clip, name_format, write_frame):
    """Writes one file per frame, formatting `name_format` with the 1-based frame number."""
    directory.mkdir(parents=True, exist_ok=True)
    for frame_number, frame in enumerate(clip, 1):
        write_frame(directory / name_format.format(frame_number), frame)


def write_png(path, frame):
    Image.fromarray(frame).save(path, "PNG")


def encode_png(frame):
    buffer = io.BytesIO()
    write_png(buffer, frame)
    return buffer.getvalue()


def write_pgm(path, frame):
    height, width = frame.shape
    header = f"P5\n# depth\n{width} {height}\n{max(frame.max(), 256)}\n"
    path.write_bytes(header.encode() + frame.astype(">u2").tobytes())


def write_raw(path, frame, stream_type="Depth", pixel_format="Z16"):
    """Writes a RealSense frame and its sidecar file. The name must start with a frame number."""
    frame_number = int(path.name.split("_")[0])
    path.write_bytes(frame.tobytes())
    path.with_name(f"{path.stem}_metadata.csv").write_text(
        f"Frame Info: \nType,{stream_type}\nFormat,{pixel_format}\n"
        f"Timestamp (ms),{5000 + 40 * frame_number}\n"
        f"Resolution x,{frame.shape[1]}\nResolution y,{frame.shape[0]}\n"
    )


def write_zip(path, clip):
    """Writes PNG depth frames, together with infrared frames and macOS metadata files."""
    with zipfile.ZipFile(path, "w") as archive:
        for index, frame in enumerate(clip):
            archive.writestr(f"take/ir/{index}.png", encode_png(frame // 2))
            archive.writestr(f"take/depth/{index}.png", encode_png(frame))
            archive.writestr(f"__MACOSX/take/depth/._{index}.png", "x")


def write_video(path, clips, codec="ffv1", pixel_format="gray16le", rate=30):
    """Writes one clip, or a dict of clips by track title, at `rate` frames per second."""
    clips = clips if isinstance(clips, dict) else {"": clips}
    with av.open(str(path), "w") as container:
        tracks = [container.add_stream(codec, rate=rate) for _ in clips]
        for track, (title, clip) in zip(tracks, clips.items(), strict=True):
            track.codec_context.height, track.codec_context.width = clip.shape[1:]
            track.codec_context.pix_fmt = pixel_format
            if title.strip():
                track.metadata["title"] = title
        for frames in zip(*clips.values(), strict=True):
            for track, frame in zip(tracks, frames, strict=True):
                container.mux(track.encode(av.VideoFrame.from_ndarray(frame, format="gray16le")))
        for track in tracks:
            container.mux(track.encode())


def write_bag(
    path, topics, header_times=None, receive_times=None, camera_infos=None, trailing_bytes=b""
):
    """Writes a bag at 25 frames per second. `topics` maps names to (encoding, clip in mm).

    The suffix selects ROS 1 (.bag), a ROS 2 storage file (.db3, .mcap) or a ROS 2 directory (none).
    The times are in nanoseconds, one per frame. `camera_infos` maps topics to keyword arguments of
    `_create_camera_info`, and `trailing_bytes` is appended to each image message.
    """
    is_ros1 = path.suffix == ".bag"
    typestore = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    serialize = typestore.serialize_ros1 if is_ros1 else typestore.serialize_cdr
    ros2_directory = path.with_name(f".{path.stem}") if path.suffix else path
    if is_ros1:
        writer = rosbag1.Writer(path)
    else:
        plugins = rosbag2.StoragePlugin
        plugin = plugins.MCAP if path.suffix == ".mcap" else plugins.SQLITE3
        writer = rosbag2.Writer(ros2_directory, version=8, storage_plugin=plugin)
    with writer:
        for topic, (encoding, clip) in topics.items():
            is_compressed = ";" in encoding
            message_type = "sensor_msgs/msg/" + ("CompressedImage" if is_compressed else "Image")
            encode = _encode_compressed_image if is_compressed else _encode_raw_image
            connection = writer.add_connection(topic, message_type, typestore=typestore)
            for index, frame in enumerate(clip):
                capture_time = BAG_START_TIME + index * BAG_FRAME_INTERVAL
                header_time = capture_time if header_times is None else header_times[index]
                receive_time = capture_time + index**2
                if receive_times is not None:
                    receive_time = int(receive_times[index])
                header = _create_header(typestore, is_ros1, int(header_time))
                message = typestore.types[message_type](header, *encode(encoding, frame))
                data = bytes(serialize(message, message_type)) + trailing_bytes
                writer.write(connection, receive_time, data)
        for topic, arguments in (camera_infos or {}).items():
            message = _create_camera_info(
                typestore, _create_header(typestore, is_ros1), **arguments
            )
            connection = writer.add_connection(topic, message.__msgtype__, typestore=typestore)
            writer.write(connection, BAG_START_TIME, serialize(message, message.__msgtype__))
    if path.suffix in (".mcap", ".db3"):
        next(ros2_directory.glob(f"*{path.suffix}")).rename(path)


def _create_header(typestore, is_ros1, nanoseconds=0):
    stamp = typestore.types["builtin_interfaces/msg/Time"](*divmod(nanoseconds, 10**9))
    header_fields = (0, stamp, "camera") if is_ros1 else (stamp, "camera")
    return typestore.types["std_msgs/msg/Header"](*header_fields)


def _create_camera_info(
    typestore,
    header,
    shape,
    intrinsics,
    rectified_intrinsics=None,
    region=(0, 0, 0, 0),
    distortion=(),
):
    """Returns a CameraInfo message. `region` is (left, top, height, width)."""
    fx, fy, cx, cy = intrinsics
    camera_matrix = np.array([fx, 0, cx, 0, fy, cy, 0, 0, 1], float)
    fx, fy, cx, cy = rectified_intrinsics or intrinsics
    projection = np.array([fx, 0, cx, 0, 0, fy, cy, 0, 0, 0, 1, 0], float)
    region = typestore.types["sensor_msgs/msg/RegionOfInterest"](*region, False)
    matrices = np.array(distortion, float), camera_matrix, np.eye(3).ravel(), projection
    message_class = typestore.types["sensor_msgs/msg/CameraInfo"]
    return message_class(header, *shape, "plumb_bob", *matrices, 0, 0, region)


def _encode_compressed_image(encoding, frame):
    """Returns the fields of a CompressedImage message, without its header."""
    if encoding == "32FC1; compressedDepth":
        inverse_depth = INVERSE_DEPTH_SCALE / np.maximum(frame / 1000, 1e-3) + INVERSE_DEPTH_OFFSET
        frame = np.where(frame, inverse_depth, 0).astype("u2")
    data = struct.pack("<i2f", 0, INVERSE_DEPTH_SCALE, INVERSE_DEPTH_OFFSET) + encode_png(frame)
    return encoding, np.frombuffer(data, np.uint8)


def _encode_raw_image(encoding, frame):
    """Returns the fields of an Image message with padded rows, without its header."""
    if encoding == "32FC1":
        frame = np.where(frame, frame / 1000, np.nan).astype("<f4")
    is_big_endian = encoding == "mono16"
    rows = frame.astype(">u2" if is_big_endian else frame.dtype).view(np.uint8)
    rows = np.pad(rows, ((0, 0), (0, 4)))
    return *frame.shape, encoding, int(is_big_endian), rows.shape[1], rows.ravel()
