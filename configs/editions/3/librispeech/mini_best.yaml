# The system with the lowest dev WER on mini-LibriSpeech. See recipes/librispeech/RESULTS.md.
base: hybrid
