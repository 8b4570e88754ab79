"""A standalone program that synthesises the demo's speech with eSpeak NG.

`espeak.py FOLDER` reads {id: {voice, text, rate, pitch}} as JSON from its standard input, and writes FOLDER/id.wav.
"""

import ctypes
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import espeakng_loader
import numpy as np
import soundfile
import soxr

SAMPLE_RATE = 16000
PAUSE_SECONDS = 0.15  # before and after the speech
NOISE_STD = 0.001  # pure digital silence is unlike any recording

_BYTES_PER_SAMPLE = 2
_SAMPLE_DIVISOR = 2**16  # brings 16-bit samples to at most half of full scale

# From eSpeak NG's speak_lib.h.
_AUDIO_OUTPUT_SYNCHRONOUS = 2
_POS_CHARACTER = 1
_CHARS_UTF8 = 1
_RATE_PARAMETER = 1
_PITCH_PARAMETER = 3
_SynthCallback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_short), ctypes.c_int, ctypes.c_void_p)


def synthesise(requests: dict[str, dict[str, Any]], folder: Path, data_path: Path) -> None:
    """Write a sound file for each request. `data_path` is eSpeak NG's folder of voices and dictionaries."""
    library = ctypes.CDLL(espeakng_loader.get_library_path())
    native_rate = library.espeak_Initialize(_AUDIO_OUTPUT_SYNCHRONOUS, 0, os.fsencode(data_path), 0)
    chunks: list[bytes] = []

    @_SynthCallback
    def collect_chunk(samples: Any, count: int, events: int) -> int:
        if count:
            chunks.append(ctypes.string_at(samples, _BYTES_PER_SAMPLE * count))
        return 0  # 1 would stop the synthesis

    library.espeak_SetSynthCallback(collect_chunk)
    for seed, (utterance, request) in enumerate(requests.items()):
        chunks.clear()
        _speak(library, request, seed)
        samples = np.frombuffer(b"".join(chunks), np.int16) / _SAMPLE_DIVISOR
        speech = soxr.resample(samples, native_rate, SAMPLE_RATE)
        speech = np.pad(speech, int(PAUSE_SECONDS * SAMPLE_RATE))
        speech += np.random.default_rng(seed).normal(0, NOISE_STD, len(speech))
        soundfile.write(folder / f"{utterance}.wav", speech, SAMPLE_RATE)


def _speak(library: ctypes.CDLL, request: dict[str, Any], seed: int) -> None:
    """Synthesise one request. All its samples have gone to the callback when this returns."""
    if library.espeak_SetVoiceByName(request["voice"].encode()) != 0:
        sys.exit(f"eSpeak NG has no voice {request['voice']}")
    library.espeak_ng_SetRandSeed(ctypes.c_long(seed))
    library.espeak_SetParameter(_RATE_PARAMETER, request["rate"], 0)
    library.espeak_SetParameter(_PITCH_PARAMETER, request["pitch"], 0)
    text = request["text"].lower().encode()
    size_with_terminator = ctypes.c_size_t(len(text) + 1)
    library.espeak_Synth(text, size_with_terminator, 0, _POS_CHARACTER, 0, _CHARS_UTF8, None, None)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        # eSpeak NG cuts its data path at 160 bytes, which a deep virtual environment exceeds.
        short_path = Path(scratch, "espeak-ng-data")
        try:
            short_path.symlink_to(espeakng_loader.get_data_path())
        except OSError:  # Windows allows symbolic links only in developer mode
            shutil.copytree(espeakng_loader.get_data_path(), short_path)
        synthesise(json.load(sys.stdin), Path(sys.argv[1]), short_path)
