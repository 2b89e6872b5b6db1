"""Writing a model as safetensors, or for transformers."""
