"""Opening an event file by what it holds, whatever it is called."""

from hcol.columns.locations import ReadError, open_bytes, read_error
from hcol.columns.sources import Source
from hcol.errors import HcolError


def open_source(path: str, tree: str | None = None) -> Source:
    """Open a TTree, an RNTuple or a Parquet file, at a path or an fsspec URL."""
    try:
        with open_bytes(path) as stream:
            magic = stream.read(4)
        if magic == b"root":
            from hcol.columns.root_sources import open_root

            return open_root(path, tree)
        if magic == b"PAR1":
            from hcol.columns.parquet_source import ParquetSource

            return ParquetSource(path)
    except (HcolError, MemoryError):
        raise
    except Exception as error:
        raise read_error(path, error) from error
    raise ReadError(path, "it is neither a ROOT nor a Parquet file" if magic else "it is empty")
