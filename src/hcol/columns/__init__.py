"""From files and awkward arrays to flat buffers, and back."""
