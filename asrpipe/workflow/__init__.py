"""An engine that brings a graph of tasks up to date, here or on a cluster. It knows nothing of speech."""
