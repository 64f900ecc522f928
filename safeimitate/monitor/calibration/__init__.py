"""`calibrate` and `cross_fit`: the split, the ranks, the guarantee and the sensitivity."""
