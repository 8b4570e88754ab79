# The system with the lowest dev WER so far on mini-LibriSpeech. See recipes/librispeech/RESULTS.md.
base: hybrid
