"""The trained system, and what is done with one: transcribing and aligning. Nothing here imports torch."""
