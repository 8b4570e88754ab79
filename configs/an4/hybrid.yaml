# A hybrid system on AN4 from nothing, decoded with the corpus's flat LM and with a trigram of the training text.
base: hybrid

corpus: {name: an4}
data: {train: train, dev: dev, test: [test]}

lang:
  lexicon: corpus:lexicon.txt

train:
  precision: auto

decoders:
  graph: null
  flat: {lm: "corpus:an4.lm"}
  trigram: {}
