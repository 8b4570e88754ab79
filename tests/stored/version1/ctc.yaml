exp_dir: ctc
cache_dir: cache
seed: 0
device: cpu
nj: 1
executor:
  type: local
  resources: {}
  time_to_save: 5m
  max_array: 1000
  max_requeues: 50
corpus:
  name: null
  root: null
  url: null
data:
  train: train
  dev: dev
  test:
  - test
  channel: null
  allow_pipes: true
text:
  unicode: keep
  noise_tags: keep
  case: keep
  punctuation: keep
  map: null
  map_columns: null
features:
  type: fbank
  sample_frequency: 16000
  frame_length: 25.0
  frame_shift: 10.0
  dither: 1.0
  preemphasis_coefficient: 0.97
  remove_dc_offset: true
  window_type: povey
  blackman_coeff: 0.42
  round_to_power_of_two: true
  snip_edges: true
  num_mel_bins: 16
  low_freq: 20.0
  high_freq: 0.0
  use_energy: null
  energy_floor: 0.0
  raw_energy: true
  htk_compat: false
  use_log_fbank: true
  use_power: true
  num_ceps: 13
  cepstral_lifter: 22.0
  compress: false
  streams:
  - audio
  speeds:
  - 1.0
  cmvn: speaker
  norm_vars: true
  deltas: 0
  splice:
  - 0
  - 0
lang:
  units: auto
  subwords: 500
  lexicon: null
  lm: null
  lm_order: 3
  graph: null
align:
  kaldi_dir: null
  kaldi_dev_dir: null
  length_tolerance: 2
  max_skipped: 0.05
  fold_positions: true
  fold_stress: false
  pdfs: null
  rounds: 3
  hours: 6.0
model:
  encoder:
    dim: 24
    subsampling: 3
    dropout: 0.15
    type: conv
    layers: 1
    kernel: 5
    expansion: 2
    channels: 4
  heads:
    ctc:
      loss:
        type: ctc
        native: false
      labels: null
      layer: null
      weight: 1.0
train:
  epochs: 8
  batch_frames: 400
  batching: utterances
  chunk_frames: 150
  context: null
  buffer_frames: 200000
  micro_batches: 1
  processes: 1
  threads: null
  workers: null
  precision: fp32
  optimizers:
    muon:
      type: muon
      params: []
      lr: 0.02
      weight_decay: 0.15
      momentum: 0.9
      beta2: 0.98
      eps: 1.0e-08
      schedule:
        type: cosine
        warmup: 5
        floor: 0.0
        factor: 0.5
        patience: 1
    adamw:
      type: adamw
      params: []
      lr: 0.02
      weight_decay: 0.01
      momentum: 0.9
      beta2: 0.98
      eps: 1.0e-08
      schedule:
        type: cosine
        warmup: 5
        floor: 0.0
        factor: 0.5
        patience: 1
  clip_norm: 5.0
  max_skipped: 25
  max_dropped: 0.1
  spec_augment:
    freq_masks: 2
    freq_share: 0.1
    time_masks_per_second: 2.0
    time_width: 3
  consistency: 0.0
  curriculum: null
  best_metric: ter
  best_mode: min
  patience: null
  average: 1
  keep: 2
  init: null
  overfit_small_batch: false
  detect_anomaly: false
  diagnose: false
  error_rate: false
  log_every: 10s
  checkpoint_every: 5m
valid:
  mode: sync
  workers: 2
  decoder: null
  samples: 0
priors:
  scale: 1.0
  counts: null
decoders:
  graph:
    type: graph
    lm: null
    lm_order: null
    beam: 16.0
    lm_weights:
    - 0.2
    - 0.3
    - 0.45
    - 0.7
    - 1.0
    - 1.4
    word_penalties:
    - -2.0
    - -1.0
    - 0.0
    - 1.0
    - 2.0
    caution: 0.0
    blank_penalty: 0.0
    nbest: 0
    graph: null
    max_active: 7000
    min_active: 200
    skip_blanks: null
    lattice_beam: 8.0
    write_lattices: true
    rescore_lm: null
    width: 100
    unit_floor: -8.0
    lexicon: null
    unknown_penalty: 15.0
  greedy:
    type: greedy
    lm: null
    lm_order: null
    beam: 16.0
    lm_weights:
    - 0.2
    - 0.3
    - 0.45
    - 0.7
    - 1.0
    - 1.4
    word_penalties:
    - -2.0
    - -1.0
    - 0.0
    - 1.0
    - 2.0
    caution: 0.0
    blank_penalty: 0.0
    nbest: 0
    graph: null
    max_active: 7000
    min_active: 200
    skip_blanks: null
    lattice_beam: 8.0
    write_lattices: true
    rescore_lm: null
    width: 100
    unit_floor: -8.0
    lexicon: null
    unknown_penalty: 15.0
