"""`train --like`: adapting the networks to a user's instrument, with no labels.

sample.py     A random sample of the input is read, and searched with the starting networks.
templates.py  Each spectrum of it becomes a template for mocks, with the artefacts that they all share (stacking.py).
session.py    The networks train in turn on those mocks, and are kept only if they then score better (scores.py).
"""
