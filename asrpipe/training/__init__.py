"""The loop, and what it is made of: device, ranks, optimizers, validation and checkpoints."""
