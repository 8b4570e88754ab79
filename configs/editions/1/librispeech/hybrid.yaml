# A hybrid system on mini-LibriSpeech from nothing. Add lang.lexicon=FILE for phones; without one, letters serve.
base: hybrid

corpus: {name: librispeech}
data: {train: train-clean-5, dev: dev-clean-2, test: [test-clean]}

model:
  encoder: {dim: 192, kernel: 3, channels: 32, dropout: 0.1}

train:
  epochs: 10
  chunk_frames: 180
  batch_frames: 7200
  precision: auto
  mmi: {epochs: 3}
  average: 1
  spec_augment: {freq_share: 0.2, time_masks_per_second: 1.5}

decoders:
  graph: {beam: 15, lm_weights: [5, 6, 7, 8, 10], word_penalties: [0, 0.5, 1, 1.5, 2]}
