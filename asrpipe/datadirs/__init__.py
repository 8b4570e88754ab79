"""Looking after data directories: validating, repairing, cutting, joining and importing them."""
