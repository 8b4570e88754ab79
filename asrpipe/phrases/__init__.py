"""Words and grammars that are given at run time, and hold for one call or stream."""
