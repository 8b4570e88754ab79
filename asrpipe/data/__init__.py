"""Sampling, augmenting and batching. No torch here, so that loader processes start at once."""
