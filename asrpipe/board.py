"""TensorBoard event files, written without torch so that the scoring stage can add to them."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.custom_scalar import metadata as layout_metadata
from tensorboard.plugins.text import metadata as text_metadata
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto


class Board:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        # TensorBoard reads the files in the order of their names.
        name = f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
        self._records = RecordWriter(open(folder / name, "wb"))  # noqa: SIM115
        self._write(file_version="brain.Event:2")

    def forget_after(self, step: int) -> None:
        """Hide what a crashed run logged beyond the checkpoint that we resume from."""
        self._write(step=step + 1, session_log=SessionLog(status=SessionLog.START))

    def scalars(self, values: Mapping[str, float], step: int) -> None:
        self._summary(step, *(Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()))

    def text(self, tag: str, markdown: str, step: int) -> None:
        metadata = text_metadata.create_summary_metadata(tag, "")
        self._summary(step, Summary.Value(tag=tag, metadata=metadata, tensor=make_tensor_proto(markdown)))

    def image(self, tag: str, png: bytes, step: int) -> None:
        width, height = int.from_bytes(png[16:20]), int.from_bytes(png[20:24])
        image = Summary.Image(encoded_image_string=png, width=width, height=height, colorspace=4)
        self._summary(step, Summary.Value(tag=tag, image=image))

    def overlay(self, title: str, charts: Mapping[str, Sequence[str]]) -> None:
        """Draw several tags in one chart, under 'Custom scalars'."""
        category = layout_pb2.Category(title=title)
        for name, tags in charts.items():
            category.chart.add(title=name).multiline.tag.extend(f"^{re.escape(tag)}$" for tag in tags)
        layout = make_tensor_proto(layout_pb2.Layout(category=[category]).SerializeToString())
        metadata = layout_metadata.create_summary_metadata()
        self._summary(0, Summary.Value(tag=layout_metadata.CONFIG_SUMMARY_TAG, metadata=metadata, tensor=layout))

    def _summary(self, step: int, *values: Any) -> None:
        self._write(step=step, summary=Summary(value=values))

    def _write(self, **fields: Any) -> None:
        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._records.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._records.close()
