"""Comparing families of networks that were trained on modular addition."""
