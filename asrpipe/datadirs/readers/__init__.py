"""The readers of manifests, with a module for each format."""
