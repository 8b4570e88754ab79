"""Acoustic features that match Kaldi's: computing, storing and normalising them."""
