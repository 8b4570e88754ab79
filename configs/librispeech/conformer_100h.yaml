# A Conformer of about 30M weights on 100 hours, for a GPU. It has been run for a few steps only, and has no WER.
corpus: {name: librispeech}
data: {train: train-clean-100, dev: dev-clean, test: [dev-other, test-clean, test-other]}

features: {type: fbank, num_mel_bins: 80, speeds: [0.9, 1.0, 1.1], cmvn: utterance, compress: true}

lang: {units: subword, subwords: 300, lm: "corpus:3-gram.pruned.3e-7.arpa.gz"}

model:
  encoder: {type: conformer, dim: 256, layers: 18, subsampling: 4}
  heads:
    ctc: {weight: 0.7}
    middle: {layer: 9, weight: 0.3}

train:
  epochs: 50
  batch_frames: 60000
  precision: bf16
  average: 10
  spec_augment: {freq_share: 0.33, time_masks_per_second: 0.8, time_width: 50}
  optimizers:
    muon: {type: muon, lr: 1e-3, weight_decay: 0.05, schedule: {warmup: 2000}}
    adamw: {lr: 1e-3, schedule: {warmup: 2000}}

decoders:
  greedy: {type: greedy}
  trigram: {type: prefix, lexicon: "corpus:librispeech-lexicon.txt"}
  fourgram: {type: prefix, lexicon: "corpus:librispeech-lexicon.txt", lm: "corpus:4-gram.arpa.gz"}
