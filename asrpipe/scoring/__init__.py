"""Scoring hypotheses against references: error counts, word alignments, confidence intervals and result tables."""
