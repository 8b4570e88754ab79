"""Scoring a CTM file against an STM file, as `sclite -D` does."""
