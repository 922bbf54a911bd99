"""The H → μμ study."""
