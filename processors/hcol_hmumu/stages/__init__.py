"""The stages of the H → μμ study, one module each, and the files that pass between them."""
