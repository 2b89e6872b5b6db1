"""The embedding probe: Fourier spikes and κ of the number embeddings."""
