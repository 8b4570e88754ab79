# The system with the lowest dev WER on AN4. See recipes/an4/RESULTS.md.
base: hybrid
