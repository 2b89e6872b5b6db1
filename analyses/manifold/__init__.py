"""The shape of the activations or embeddings."""
