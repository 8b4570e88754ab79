"""The training loop, and what it is made of: updates, optimizers, phases, validation and checkpoints."""
