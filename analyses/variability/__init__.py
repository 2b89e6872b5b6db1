"""Whether a number's states scatter more as it grows."""
