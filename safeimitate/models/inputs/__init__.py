"""Episodes as numbers in standard units, and what the demonstrations say of each column."""
