"""Whether the hidden states hold a number's value."""
