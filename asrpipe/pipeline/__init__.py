"""The stages as tasks with fingerprints, and how they are run."""
