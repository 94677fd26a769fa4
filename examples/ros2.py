"""Publishes the events in a ROS 2 depth topic as JSON on /actions: python ros2.py RUN TOPIC"""

import json
import signal
import sys

import numpy as np
import rclpy
from rclpy.duration import Duration
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import Image
from std_msgs.msg import String

import depthjax

DTYPES_BY_ENCODING = {"16UC1": "u2", "mono16": "u2", "32FC1": "f4"}


def publish_events(events: list) -> None:
    """Publishes each event as a JSON object."""
    for event in events:
        publisher.publish(String(data=json.dumps(event.to_dict())))


def handle_image(image: Image) -> None:
    """Pushes a depth image into the stream, and publishes the events that it ends."""
    byte_order = ">" if image.is_bigendian else "<"
    pixels = np.frombuffer(image.data, byte_order + DTYPES_BY_ENCODING[image.encoding])
    depth = pixels.reshape(image.height, -1)[:, : image.width]  # rows may be padded
    seconds = image.header.stamp.sec + image.header.stamp.nanosec / 1e9
    publish_events(stream.push(depth, seconds))


signal.signal(signal.SIGTERM, signal.default_int_handler)  # stops like Ctrl-C
try:
    stream = depthjax.load(sys.argv[1]).stream()
except KeyboardInterrupt:
    sys.exit()
# The signal handlers of rclpy would shut down the publisher before the last events.
rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
node = rclpy.create_node("depthjax")
publisher = node.create_publisher(String, "actions", 10)
# The queue holds only the latest image, so latency does not accumulate.
qos_profile = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
node.create_subscription(Image, sys.argv[2], handle_image, qos_profile)
try:
    while True:
        rclpy.spin_once(node, timeout_sec=0.1)  # Python handles signals only between the calls
except KeyboardInterrupt:
    pass
finally:
    publish_events(stream.flush())  # the actions in progress, also after an error
    publisher.wait_for_all_acked(Duration(seconds=1))
    rclpy.shutdown()
