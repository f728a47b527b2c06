#!/usr/bin/env python3
"""Makes events.tfevents, at the path that it is given, with TensorBoard's own writer."""

import sys

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

values = [Summary.Value(tag="loss", simple_value=0.25), Summary.Value(tag="lr", simple_value=3)]
with open(sys.argv[1], "wb") as file:
    for event in (
        Event(wall_time=1.5, file_version="brain.Event:2"),
        Event(wall_time=1.5, step=300, session_log=SessionLog(status=SessionLog.START)),
        Event(wall_time=2.5, step=300, summary=Summary(value=values)),
    ):
        RecordWriter(file).write(event.SerializeToString())
