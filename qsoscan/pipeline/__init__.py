"""The stages that turn spectra into catalog rows."""
