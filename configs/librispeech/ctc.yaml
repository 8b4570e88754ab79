# CTC on mini-LibriSpeech: 5 hours, which a laptop can train. The units are characters, or with lang.lexicon=FILE phones.
base: ctc

corpus: {name: librispeech}
data: {train: train-clean-5, dev: dev-clean-2, test: [test-clean]}

model:
  encoder: {dim: 192, subsampling: 4, dropout: 0.1}
  heads:
    middle: {layer: 3, weight: 0.3}

train:
  epochs: 18
  batch_frames: 8000
  precision: auto
  average: 1

decoders:
  graph: {blank_penalty: 2, mbr: true}  # these help with phones, and do no harm with characters
