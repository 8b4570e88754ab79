# Every stage in about a minute, on synthetic speech.
base: ctc

corpus: {name: demo}
data: {train: train, dev: dev, test: [test]}

model:
  encoder: {dim: 96, layers: 4, channels: 16, front_blocks: 0}

train:
  epochs: 10
  batch_frames: 3000
  average: 1
  augment: null
  spec_augment: {freq_share: 0.25, time_masks_per_second: 2}
