# The best system found for mini-LibriSpeech: its hybrid with a CTC head beside it, five speeds and stronger masks.
base: hybrid

features:
  speeds: [0.84, 0.92, 1.0, 1.08, 1.16]

align: {pdfs: 900}

model:
  encoder: {dropout: 0.12}
  heads:
    ctc: {weight: 0.3}

train:
  epochs: 8
  spec_augment: {freq_share: 0.25, time_masks_per_second: 2}
  optimizers:
    muon: {schedule: {type: linear}}
    adamw: {schedule: {type: linear}}
