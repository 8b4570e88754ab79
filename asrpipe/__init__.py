"""A Kaldi-style speech recognition pipeline: audio in, WER out."""

__version__ = "0.1.0"
