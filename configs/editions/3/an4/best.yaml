# The best system on AN4, by its dev WER on clean and on spoiled speech. See recipes/an4/RESULTS.md.
base: hybrid
