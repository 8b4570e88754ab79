# Character CTC on mini-LibriSpeech: 5 hours, which a laptop can train.
base: ctc

corpus: {name: librispeech}
data: {train: train-clean-5, dev: dev-clean-2, test: [test-clean]}

model:
  encoder: {dim: 192, layers: 8}

train:
  batch_frames: 8000
