"""The search for metal lines, in three stages.

detect/    The U-Net finds candidate lines in the normalised spectra; in sharp ones, matched filters do.
identify/  Candidates are tried at many redshifts, and two networks decide which make systems, and of what transitions.
measure/   The native pixels give the equivalent widths, redshifts and columns of `lines` and `absorbers`.

Positions are in packed pixels (see detect/packed.py), each of PIXEL_KMS, unless a name says otherwise. A line's
half-width is half of its 5-95% interval as observed, and `row` is a spectrum's number among those searched together.
"""
