# Phone CTC on AN4, decoded with the corpus's flat LM and with a trigram of the training text.
base: ctc

corpus: {name: an4}
data: {train: train, dev: dev, test: [test]}

lang:
  lexicon: corpus:lexicon.txt

train:
  epochs: 12
  precision: auto

decoders:
  graph: null
  greedy: null
  flat: {lm: "corpus:an4.lm"}
  trigram: {}
