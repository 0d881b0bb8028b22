"""The Gaussian process (GP) of the surrogate. `search/surrogate.py` gives its equation and notation."""
