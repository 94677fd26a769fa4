"""Prints the events that are detected in a RealSense camera's depth: python realsense.py RUN"""

import signal
import sys

import depthjax

signal.signal(signal.SIGTERM, signal.default_int_handler)  # stops like Ctrl-C
try:
    stream = depthjax.load(sys.argv[1]).stream()
    # After Ctrl-C or an error, `over` first yields the actions in progress.
    for event in stream.over(depthjax.open_source("realsense://")):
        print(event, flush=True)
except KeyboardInterrupt:
    pass
except depthjax.DepthjaxError as error:  # for example, the camera was disconnected
    sys.exit(str(error))
