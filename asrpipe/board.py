"""TensorBoard event files, written without torch so that the scoring stage can add to them."""

import os
import re
import struct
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

_PNG_SIZE_OFFSET = 16  # of the width and height, which are two big-endian 32-bit integers
_RGBA = 4  # in TensorBoard's numbering of colour spaces


# The messages and the record format are tensorboard's own, but its ready-made writers do not fit. Importing
# torch.utils.tensorboard takes 2.5 s of CPU time, against 0.4 s for this module. tensorboard.summary.Writer has only
# scalars. EventFileWriter, which both use, writes in a thread that prints a traceback when the disk is full.
class EventWriter:
    """A writer of one new TensorBoard event file in `folder`. Each event is flushed as it is written."""

    def __init__(self, folder: Path, suffix: str = "") -> None:
        folder.mkdir(parents=True, exist_ok=True)
        # TensorBoard reads the files in the order of their names.
        name = f"events.out.tfevents.{time.time():.6f}.{os.getpid()}{suffix}"
        self._records = RecordWriter(open(folder / name, "wb"))  # noqa: SIM115
        self._write_event(file_version="brain.Event:2")

    def purge_after(self, step: int) -> None:
        """Make TensorBoard hide what an interrupted run logged after `step`, from which training resumes."""
        self._write_event(step=step + 1, session_log=SessionLog(status=SessionLog.START))

    def scalars(self, values: Mapping[str, float], step: int) -> None:
        self._write_summary(step, [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()])

    def text(self, tag: str, markdown: str, step: int) -> None:
        metadata = text_metadata.create_summary_metadata(tag, "")
        self._write_summary(step, [Summary.Value(tag=tag, metadata=metadata, tensor=make_tensor_proto(markdown))])

    def image(self, tag: str, png: bytes, step: int) -> None:
        width, height = struct.unpack_from(">II", png, _PNG_SIZE_OFFSET)
        image = Summary.Image(encoded_image_string=png, width=width, height=height, colorspace=_RGBA)
        self._write_summary(step, [Summary.Value(tag=tag, image=image)])

    def hyperparameters(self, values: Mapping[str, float | str], run_name: str) -> None:
        """List this folder as a run on the HParams page."""
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb

        self._write_event(step=0, summary=hparams_pb(values, trial_id=run_name))

    def overlay(self, title: str, charts: Mapping[str, Sequence[str]]) -> None:
        """Add charts under 'Custom scalars'. `charts` maps the name of each to the tags that it draws together."""
        category = layout_pb2.Category(title=title)
        for name, tags in charts.items():
            chart = category.chart.add(title=name)
            chart.multiline.tag.extend(f"^{re.escape(tag)}$" for tag in tags)  # TensorBoard takes them as patterns
        layout = layout_pb2.Layout(category=[category])
        value = Summary.Value(
            tag=layout_metadata.CONFIG_SUMMARY_TAG,
            metadata=layout_metadata.create_summary_metadata(),
            tensor=make_tensor_proto(layout.SerializeToString()),
        )
        self._write_summary(0, [value])

    def _write_summary(self, step: int, values: list[Summary.Value]) -> None:
        self._write_event(step=step, summary=Summary(value=values))

    def _write_event(self, **fields: Any) -> None:
        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._records.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._records.close()
