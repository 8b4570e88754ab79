"""Tools for Kaldi data directories: validating, repairing, subsetting, combining and importing them."""
