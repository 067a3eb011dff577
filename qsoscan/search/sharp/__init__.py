"""The Voigt fits of sharp spectra, in which the metals and the forest must each allow for the other."""
