# The best system found for AN4: its hybrid with CTC and monophone heads beside it, and five speeds.
base: hybrid

features:
  speeds: [0.84, 0.92, 1.0, 1.08, 1.16]

model:
  heads:
    ctc: {weight: 0.3}
    mono: {labels: phones, loss: {type: ce}, weight: 0.3}

train:
  epochs: 12
  average: 3
  optimizers:
    muon: {schedule: {type: linear}}
    adamw: {schedule: {type: linear}}
