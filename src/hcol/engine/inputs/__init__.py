"""From the ways to name files to a checked list of chunks."""
