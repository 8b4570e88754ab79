# As new_language, but trained from nothing. It is less accurate, but needs no download, is a tenth of the size, and
# gives partial words in a stream:
#   asrpipe run new_language_offline data.train=train.tsv 'data.test=[test.tsv]'

text: {unicode: NFC, case: lower, punctuation: remove, split: mixed}

features:
  num_mel_bins: 40
  speeds: [0.9, 1.0, 1.1]
  norm_vars: false

# The training text lacks most words of the language, so the LM spells them.
lang: {lm_units: subword}

model:
  encoder: {type: conv, dim: 128, layers: 5, kernel: 5, channels: 32, front_blocks: 1, dropout: 0.2, front_dropout: 0.15}

# With few speakers and few sentences, a network would rather learn both by heart.
train:
  epochs: auto
  precision: auto
  batch_frames: 5000
  distort: {}
  consistency: 0.3
  spec_augment: {freq_share: 0.25, time_masks_per_second: 0.7, time_width: 10}
  average: 3
  optimizers:
    muon: {type: muon, params: ["*"], lr: 6e-3, weight_decay: 0.15, schedule: {type: linear}}
    adamw: {type: adamw, lr: 3e-3, schedule: {type: linear}}

decoders:
  graph:
    tune_on: cer
    lm_weights: [0.2, 0.3, 0.45, 0.65, 0.9]
    word_penalties: [-2.5, -2, -1.5, -1, 0]
  greedy: {type: greedy}
