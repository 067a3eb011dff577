"""Survey formats in, one batch type out."""
