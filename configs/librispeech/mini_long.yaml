# librispeech/hybrid, with twice the weights and 90 passes over the audio. See recipes/librispeech/RESULTS.md.
base: hybrid

model:
  encoder: {dim: 256, layers: 8, dropout: 0.15}
  average_shifts: true

train:
  epochs: 30
  batch_frames: 14400  # a Muon update costs the same for any batch, so larger batches save time
  mmi: {epochs: 6}
