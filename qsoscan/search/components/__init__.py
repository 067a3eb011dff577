"""The Voigt components of the metal systems in sharp spectra."""
