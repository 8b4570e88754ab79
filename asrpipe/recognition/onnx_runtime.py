"""The one place that loads ONNX Runtime."""

import os
from pathlib import Path
from typing import Any

from asrpipe.errors import InputError

_ONLY_FATAL_ERRORS = 4  # its other messages come as exceptions too


def import_onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # by default, it reports its use to its makers
    import onnxruntime

    return onnxruntime


def open_session(path: Path, threads: int = 1) -> Any:
    """An ONNX model that is ready to run on the CPU. Several threads may run it at once."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the search needs the cores meanwhile
    options.enable_mem_pattern = False  # it would keep a plan for each length of input
    options.log_severity_level = _ONLY_FATAL_ERRORS
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its exceptions have no common base
        raise InputError(f"{path}: ONNX Runtime cannot load this ({error}). Upgrade onnxruntime.") from None
