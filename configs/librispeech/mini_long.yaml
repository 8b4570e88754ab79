# mini_best, with twice the weights and 90 passes over the audio. See recipes/librispeech/RESULTS.md.
base: hybrid

model:
  encoder: {dim: 256, layers: 8, dropout: 0.15}

train:
  epochs: 30
  batch_frames: 14400  # Muon's cost is the same for any batch, and with this network a quarter of a smaller one's
  mmi: {epochs: 6}
