"""Simulated sightlines, and writers of survey formats."""
