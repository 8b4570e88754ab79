# The best system that mini-LibriSpeech gives in about an hour, by its dev WER on clean and on spoiled speech.
# See recipes/librispeech/RESULTS.md.
base: hybrid

model:
  encoder: {speaker_summary: 180}
  average_shifts: true
