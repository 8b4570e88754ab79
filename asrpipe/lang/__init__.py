"""Units, lexicons, n-gram models, and the decoding graph made of them."""
