# The same network as librispeech/hybrid, with the alignments and graph of Kaldi's mini_librispeech recipe.
# Point the two paths at yours.
base: hybrid

align: {kaldi_dir: exp/tri3b_ali_train_clean_5}
lang: {graph: exp/tri3b/graph_tgsmall}
