"""Exporting a checkpoint for other tools: as plain safetensors, or as a folder that transformers loads."""
