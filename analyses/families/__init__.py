"""Comparing the manifolds of families of networks on modular addition."""
