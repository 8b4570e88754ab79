"""A user's own classes, named in a config by import path: finding them, and keeping their code with a model."""
