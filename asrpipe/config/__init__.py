"""The typed config, one file a section, and how it is loaded."""
