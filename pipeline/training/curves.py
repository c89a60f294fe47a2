"""A TensorBoard log. torch's writer has a thread of its own, which meets a full disk with a traceback."""

import time
from collections.abc import Mapping
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from pipeline.models.settings import Task


class Curves:
    def __init__(self, folder: Path, first_step: int) -> None:
        folder.mkdir(exist_ok=True)
        self.path = folder / f"events.out.tfevents.{time.time():.6f}"
        self._write(Event(file_version="brain.Event:2"))
        # This hides the points that an interrupted run logged after its last checkpoint.
        self._write(Event(step=first_step, session_log=SessionLog(status=SessionLog.START)))

    def add(self, group: str, losses: Mapping[Task, float], step: int) -> None:
        values = [Summary.Value(tag=f"{group}/{task}", simple_value=loss) for task, loss in losses.items()]
        self._write(Event(step=step, summary=Summary(value=values)))

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        try:
            with self.path.open("ab") as file:
                RecordWriter(file).write(event.SerializeToString())
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.path)) from error
