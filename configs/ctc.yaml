# CTC on your own Kaldi data directories:
#   asrpipe run ctc data.train=DIR data.dev=DIR 'data.test=[DIR]'
# The units are characters; with lang.lexicon=FILE they are phones. docs/config.md lists every key.

features:
  type: fbank
  num_mel_bins: 40
  speeds: [0.9, 1.0, 1.1]
  cmvn: speaker

model:
  encoder: {type: conv, dim: 128, layers: 6, kernel: 5, channels: 24, front_blocks: 1, dropout: 0.15}
  heads:
    ctc: {loss: {type: ctc}}

train:
  epochs: 20
  batch_frames: 5000
  average: 3
  augment: {}
  spec_augment: {freq_share: 0.15, time_masks_per_second: 1, time_width: 10}
  optimizers:
    muon: {type: muon, params: ["*"], lr: 6e-3, weight_decay: 0.15, schedule: {type: linear}}
    adamw: {type: adamw, lr: 3e-3, schedule: {type: linear}}

decoders:
  graph: {type: graph}
  greedy: {type: greedy}
