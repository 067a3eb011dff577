"""All that `qsoscan inject` does."""
