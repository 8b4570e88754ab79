"""The tasks of an experiment or an evaluation, and running them in its folder."""
