"""A program: `espeak.py FOLDER` reads {id: {voice, text, rate, pitch}} as JSON and writes FOLDER/id.wav."""

import ctypes
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import espeakng_loader
import numpy as np
import soundfile
import soxr

RATE = 16000
PAUSE_SECONDS = 0.15
NOISE = 0.001  # pure digital silence is unlike any recording

_SYNCHRONOUS, _UTF8, _RATE_PARAMETER, _PITCH_PARAMETER = 2, 1, 1, 3
_Callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_short), ctypes.c_int, ctypes.c_void_p)


def synthesise(orders: dict[str, dict[str, Any]], folder: Path, data_path: Path) -> None:
    library = ctypes.CDLL(espeakng_loader.get_library_path())
    native_rate = library.espeak_Initialize(_SYNCHRONOUS, 0, os.fsencode(data_path), 0)
    chunks: list[bytes] = []

    @_Callback
    def collect(samples: Any, count: int, events: int) -> int:
        chunks.append(ctypes.string_at(samples, 2 * count) if count else b"")
        return 0

    library.espeak_SetSynthCallback(collect)
    for seed, (utterance, order) in enumerate(orders.items()):
        chunks.clear()
        if library.espeak_SetVoiceByName(order["voice"].encode()):
            sys.exit(f"eSpeak NG has no voice {order['voice']}")
        library.espeak_ng_SetRandSeed(ctypes.c_long(seed))
        library.espeak_SetParameter(_RATE_PARAMETER, order["rate"], 0)
        library.espeak_SetParameter(_PITCH_PARAMETER, order["pitch"], 0)
        text = order["text"].lower().encode()
        library.espeak_Synth(text, ctypes.c_size_t(len(text) + 1), 0, 1, 0, _UTF8, None, None)
        speech = soxr.resample(np.frombuffer(b"".join(chunks), np.int16) / 2**16, native_rate, RATE)
        speech = np.pad(speech, int(PAUSE_SECONDS * RATE))
        speech += np.random.default_rng(seed).normal(0, NOISE, len(speech))
        soundfile.write(folder / f"{utterance}.wav", speech, RATE)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        # eSpeak NG cuts its data path at 160 bytes, which a deep virtual environment exceeds.
        short_path = Path(scratch, "espeak-ng-data")
        short_path.symlink_to(espeakng_loader.get_data_path())
        synthesise(json.load(sys.stdin), Path(sys.argv[1]), short_path)
