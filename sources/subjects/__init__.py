"""Opening a model, ours or one of Hugging Face, so that its hidden states can be read and edited."""
