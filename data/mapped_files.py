"""Weight files are mapped into memory, and a page that has been read once stays there until it is released."""

import ctypes
import mmap
import sys
from functools import cached_property

import psutil

_SMALLEST_BYTES = 1 << 19  # releasing less is not worth a look at the mappings


class MappedFiles:
    """The files that are mapped now, and that this process has not written to. Nothing may write to them meanwhile."""

    @cached_property
    def _ranges(self) -> list[range]:
        mappings = psutil.Process().memory_maps(grouped=False) if sys.platform == "linux" else []
        clean = (it.addr for it in mappings if it.path.startswith("/") and not (it.anonymous or it.swap))
        return [range(*(int(end, 16) for end in addresses.split("-"))) for addresses in clean]

    def release(self, address: int, size_bytes: int) -> None:
        """If those bytes lie in such a file. Their values stay: a later read fetches them again."""
        if size_bytes >= _SMALLEST_BYTES and any(
            address in it and address + size_bytes <= it.stop for it in self._ranges
        ):
            offset = address % mmap.PAGESIZE
            start, length = ctypes.c_void_p(address - offset), ctypes.c_size_t(size_bytes + offset)
            ctypes.CDLL(None).madvise(start, length, mmap.MADV_DONTNEED)
