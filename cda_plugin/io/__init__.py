"""Users' tables and predictions files."""
