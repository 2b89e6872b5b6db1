"""Turning a name or a path into a table of number embeddings, or a model to run. Start with loading.py."""
