"""Words in; error counts and reports out."""
