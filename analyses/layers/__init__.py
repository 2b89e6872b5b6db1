"""The spectrum and κ of every layer's hidden states."""
