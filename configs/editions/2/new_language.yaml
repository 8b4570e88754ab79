# A recogniser for any language, from 0.5 to 20 hours of transcribed speech, with no lexicon:
#   asrpipe run new_language data.train=train.tsv 'data.test=[test.tsv]'
# It starts from the smallest Whisper model, which is downloaded once (150 MB). new_language_offline needs no download.
# docs/tutorial.md walks through it, and recipes/malayalam/RESULTS.md compares its choices.

text: {unicode: NFC, case: lower, punctuation: remove, split: mixed}

features: {sample_frequency: 16000, num_mel_bins: 80, norm_vars: false}

# The training text lacks most words of the language, so the LM spells them.
lang: {lm_units: subword}

model:
  encoder: {type: whisper, name: openai/whisper-tiny, dropout: 0.05}

train:
  epochs: auto
  precision: auto
  batch_frames: 2000
  distort: {warp: 0.03}
  spec_augment: {freq_share: 0.15, time_masks_per_second: 0.7, time_width: 10}
  average: 3
  optimizers:
    head: {params: ["heads.*"], lr: 2e-3, schedule: {type: linear, warmup: 20}}
    encoder: {lr: 3e-4, schedule: {type: linear, delay: 80, warmup: 200}}  # it waits until the head has found the blank

decoders:
  graph:
    tune_on: cer
    lm_weights: [0.3, 0.45, 0.65, 0.9, 1.3]
    word_penalties: [-2, -1.5, -1, -0.5, 0]
  greedy: {type: greedy}
