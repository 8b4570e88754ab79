"""Which phone and HMM state each frame of a transcribed utterance has."""
