"""The kinds of head. `HEAD_TYPES` in config/heads.py names them."""
