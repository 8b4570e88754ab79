"""Checkpoints, and running their networks with torch. `loading.load_system` makes a trained system of any MODEL."""
