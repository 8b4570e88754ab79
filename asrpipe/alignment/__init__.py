"""Forced alignment, which finds the phone and HMM state of each frame of a transcribed utterance; the flat start."""
