"""Absorber catalogs from quasar survey archives."""

__version__ = "0.1.0"
