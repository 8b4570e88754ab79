# A hybrid system on your own Kaldi data directories:
#   asrpipe run hybrid data.train=DIR data.dev=DIR 'data.test=[DIR]' lang.lexicon=FILE
# With align.kaldi_dir=DIR lang.graph=DIR, it takes your Kaldi alignments and graph. See docs/hybrid.md.

features:
  type: fbank
  num_mel_bins: 40
  speeds: [0.9, 1.0, 1.1]
  cmvn: speaker

align: {pronunciation_probs: true}

model:
  encoder: {type: conv, dim: 128, layers: 6, kernel: 5, channels: 24, front_blocks: 1, dropout: 0.15}
  heads:
    pdf: {labels: pdfs, loss: {type: ce}}

train:
  epochs: 26
  batch_frames: 5000
  # Short chunks and a short kernel keep the network from learning the transcripts by heart.
  batching: chunks
  chunk_frames: 120
  context: [0, 0]
  mmi: {epochs: 6}
  average: 4
  augment: {}
  spec_augment: {freq_share: 0.15, time_masks_per_second: 1, time_width: 10}
  optimizers:
    muon: {type: muon, params: ["*"], lr: 6e-3, weight_decay: 0.15, schedule: {type: linear}}
    adamw: {type: adamw, lr: 3e-3, schedule: {type: linear}}

decoders:
  graph: {type: graph}
