"""The kinds of head. `HEAD_TYPES` in config/model.py names them."""
