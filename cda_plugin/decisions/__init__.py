"""Rules that turn calibrated probabilities into decisions. Each is one threshold per class."""

from .acceptance import fit_acceptance
from .rules import RULES, Acceptance, Rule, Shortlist, TagThresholds
from .shortlists import fit_shortlist
from .tags import fit_tag_thresholds

__all__ = [
    "RULES", "Acceptance", "Rule", "Shortlist", "TagThresholds", "fit_acceptance", "fit_shortlist", "fit_tag_thresholds"
]  # fmt: skip
