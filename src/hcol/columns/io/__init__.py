"""Event files of every format, opened as a `Source` whose chunks are `Branches`."""
