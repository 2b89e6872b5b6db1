"""Whether a model uses the Fourier component of a period."""
