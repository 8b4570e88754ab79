"""Checkpoints, and running and exporting their networks. `loading.load_system` makes a trained system of any MODEL."""
