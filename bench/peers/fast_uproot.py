"""Importing this gives uproot, in the whole process, the decompressors that hcol's reader uses.

A user could do the same, so the peers that read through uproot are timed with it.
"""

from functools import cache

import imagecodecs
import uproot


def _deflate(data, size):
    return imagecodecs.deflate_decode(data, out=size)


def _xz(data, size):
    # The spare byte lets liblzma go on to the checksum. uproot checks the length.
    return imagecodecs.lzma_decode(data, out=size + 1)


uproot.compression._decompress_ZLIB.decompress = _deflate
uproot.compression._decompress_LZMA.decompress = _xz
uproot.model.classname_regularize = cache(uproot.model.classname_regularize)
