# The same Conformer on all 960 hours; add train.processes for each GPU. It too has no WER.
base: conformer_100h

data: {train: train-clean-100+train-clean-360+train-other-500, dev: dev-other, test: [dev-clean, test-clean, test-other]}

lang: {subwords: 500}

train:
  epochs: 30
  batch_frames: 240000
  micro_batches: 4
