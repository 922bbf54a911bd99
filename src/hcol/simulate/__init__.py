"""Event generation and detector response (the `sim` extra)."""
