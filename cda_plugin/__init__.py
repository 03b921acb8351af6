"""Class-distribution-aware calibration for timm and Hugging Face image classifiers."""

import lazy_loader

# The names in __init__.pyi load on first use: `cda --help` needs no torch, and a metric no transformers.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
