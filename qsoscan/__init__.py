"""Absorber catalogs from quasar survey archives."""

import os

# Set here because TensorFlow reads it once, on import, and several modules may be the first to import it.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

__version__ = "0.4.0"
