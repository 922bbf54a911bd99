"""The stages of the holistic study."""
