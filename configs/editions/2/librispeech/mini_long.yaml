# mini_best, with a larger network and 90 passes over the audio. It has not been trained to its end.
base: hybrid

model:
  encoder: {dim: 320, layers: 8, channels: 48, dropout: 0.15}

train:
  epochs: 30
  mmi: {epochs: 6}
