"""Figures, the HTML page, the terminal table and the model card, from computed results."""
