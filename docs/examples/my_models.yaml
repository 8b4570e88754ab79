base: demo
model:
  encoder: {type: my_models.StackedGru, width: 96}
  heads:
    ctc:
      loss: {type: my_models.HumbleCtc, reward: 0.02}
