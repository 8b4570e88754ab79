"""Decoding with FFmpeg, which reads what libsndfile cannot. Importing it is slow."""

from collections.abc import Iterator
from itertools import groupby, islice

import av
import numpy as np
from av.container import InputContainer

from asrpipe.audio.decoding import PartFile, SampleBlock, UnreadableAudio, Warn, in_16_bit_range, warn_of_missing_audio

_FRAMES_PER_BLOCK = 256
_AMR_FRAMES_PER_SECOND = 50
_AVI_PLACEHOLDER = 1 << 30  # the number of frames in a file that was written to a pipe
# A playlist or a concat script names other files and URLs. FFmpeg can open those only through a protocol.
_NO_PROTOCOLS = {"protocol_whitelist": "none"}


def ffmpeg_blocks(file: PartFile, warn: Warn) -> Iterator[SampleBlock]:
    """Yield the samples of a file's main audio track, in at least one block. Their rate and channels may change."""
    try:
        with av.open(file, "r", container_options=_NO_PROTOCOLS, metadata_errors="replace") as container:
            yield from _joined(_decode_track(container, _main_track(container, warn), warn))
    except av.FFmpegError as error:
        raise UnreadableAudio(f"its format is unknown, or it is damaged ({error.strerror})") from None


def _main_track(container: InputContainer, warn: Warn) -> av.AudioStream:
    """The first audio track that is marked as the default, or else the first of all."""
    tracks = container.streams.audio
    if not tracks:
        raise UnreadableAudio("it has no audio track")
    track = next((track for track in tracks if track.disposition & track.disposition.default), tracks[0])
    if track.codec_context is None:
        raise UnreadableAudio("FFmpeg has no decoder for its audio")
    if len(tracks) > 1:
        warn(
            f"of its {len(tracks)} audio tracks, track {tracks.index(track)} is read. "
            "For track N, use the command 'ffmpeg -i FILE -map 0:a:N -f wav - |'"
        )
    return track


def _decode_track(container: InputContainer, track: av.AudioStream, warn: Warn) -> Iterator[SampleBlock]:
    """Yield a block for each frame. A packet that fails becomes silence, so that later words keep their times."""
    good_frames = damaged_packets = unfilled_packets = 0
    seconds = timed_seconds = 0.0  # by the samples, and by the timestamps
    first_time = None
    for packet in container.demux(track):
        frames = _decode_packet(packet, track)
        damaged_packets += frames is None or packet.is_corrupt
        unfilled_packets += frames is None
        for frame in frames or ():
            samples = _frame_samples(frame)
            for _ in range(unfilled_packets):
                yield SampleBlock(np.zeros_like(samples), frame.sample_rate)
            yield SampleBlock(samples, frame.sample_rate)
            seconds += (unfilled_packets + 1) * frame.samples / frame.sample_rate
            good_frames += 1
            unfilled_packets = 0
            if frame.time is not None:
                first_time = frame.time if first_time is None else first_time
                timed_seconds = frame.time - first_time + frame.samples / frame.sample_rate
    if not good_frames:
        raise UnreadableAudio("it holds no audio that can be decoded")
    if damaged_packets:
        warn(f"the sound of {damaged_packets} damaged or cut-off packet(s) is lost")
    warn_of_missing_audio(seconds, max(timed_seconds, _stated_seconds(container, track)), warn)


def _decode_packet(packet: av.Packet, track: av.AudioStream) -> list[av.AudioFrame] | None:
    """The packet's frames, or None if it is damaged."""
    try:
        return track.decode(packet)
    except av.FFmpegError:
        if not track.codec_context.name.startswith("amr"):
            return None
    # A telephone sends no speech in a pause, but a packet of comfort noise, which FFmpeg has no decoder for.
    pause = av.AudioFrame.from_ndarray(np.zeros((1, track.rate // _AMR_FRAMES_PER_SECOND), np.int16), layout="mono")
    pause.sample_rate = track.rate
    return [pause]


def _stated_seconds(container: InputContainer, track: av.AudioStream) -> float:
    """The track's length by its header, in the formats where that is no estimate; otherwise 0."""
    name = container.format.name
    is_finished_avi = name == "avi" and track.frames < _AVI_PLACEHOLDER
    if ("mp4" in name or is_finished_avi) and track.duration and track.time_base:
        return float(track.duration * track.time_base)
    if "matroska" in name and len(container.streams) == 1 and container.duration:
        return (container.duration - (container.start_time or 0)) / av.time_base
    return 0


def _frame_samples(frame: av.AudioFrame) -> np.ndarray:
    samples = frame.to_ndarray()
    return in_16_bit_range(samples.T if frame.format.is_planar else samples.reshape(frame.samples, -1))


def _joined(frames: Iterator[SampleBlock]) -> Iterator[SampleBlock]:
    """Join frames, which last a few milliseconds, into blocks that are worth a call to numpy."""
    for (rate, _), alike in groupby(frames, lambda frame: (frame.rate, frame.samples.shape[1])):
        while batch := [frame.samples for frame in islice(alike, _FRAMES_PER_BLOCK)]:
            yield SampleBlock(np.concatenate(batch), rate)
