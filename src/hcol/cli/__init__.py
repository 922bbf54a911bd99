"""The `hcol` command."""
