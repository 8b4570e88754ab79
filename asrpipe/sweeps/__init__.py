"""Sweeps: an experiment for each combination of some settings, and one table of them all."""
