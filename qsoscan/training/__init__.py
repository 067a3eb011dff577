"""Training and tuning of the networks."""
