# The system with the lowest dev WER on mini-LibriSpeech, over clean and spoiled speech. See recipes/librispeech/RESULTS.md.
base: hybrid

model:
  encoder: {speaker_summary: 180}
  average_shifts: true
