"""What `auto` adds to the per-class map: a matrix, by which each logit is evidence about the other classes."""

from .matrix import with_mixing

__all__ = ["with_mixing"]
