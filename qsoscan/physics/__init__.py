"""Atomic data, line profiles and the sky."""
