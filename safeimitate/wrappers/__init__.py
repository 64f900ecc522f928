"""Thin adapters between environments and the monitor."""

import lazy_loader

# Lazy, so that a vector environment's worker process can take its brake without importing the monitor.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
