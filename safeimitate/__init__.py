"""A run-time safety monitor for imitation learning, with a guaranteed false-alarm rate per episode."""

import lazy_loader

# The public names are listed once, in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
