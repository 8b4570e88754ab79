# A hybrid system on AN4 with the alignments and graph of Kaldi's own recipe. Point the two paths at yours.
base: ../hybrid

corpus: {name: an4}
data: {train: train, dev: dev, test: [test]}

align: {kaldi_dir: exp/tri1_ali}
lang: {graph: exp/tri1/graph}
train: {precision: auto}
