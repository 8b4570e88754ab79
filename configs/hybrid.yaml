# A hybrid system on your own Kaldi data directories:
#   asrpipe run hybrid data.train=DIR data.dev=DIR 'data.test=[DIR]' lang.lexicon=FILE
# With align.kaldi_dir=DIR lang.graph=DIR, it takes your Kaldi alignments and graph. See docs/hybrid.md.

features:
  type: fbank
  num_mel_bins: 40
  speeds: [0.9, 1.0, 1.1]
  cmvn: speaker

model:
  encoder: {type: conv, dim: 128, layers: 6, dropout: 0.15}
  heads:
    pdf: {labels: pdfs, loss: {type: ce}}

train:
  epochs: 20
  batch_frames: 5000
  average: 5
  spec_augment: {freq_share: 0.25, time_masks_per_second: 2, time_width: 10}
  optimizers:
    muon: {type: muon, lr: 4e-3, weight_decay: 0.15}
    adamw: {type: adamw, lr: 3e-3}

decoders:
  graph: {type: graph}
