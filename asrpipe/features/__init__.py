"""Audio to matrices, equal to Kaldi's."""
