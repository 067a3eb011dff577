"""Architectures and weights of the networks."""
