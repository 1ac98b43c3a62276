"""The text and attachments of a PDF, read by PDFium in a process of its own."""

import shutil
import struct
import subprocess
from collections.abc import Iterator
from typing import IO

from egressguard.detect import workers
from egressguard.detect.formats import Member, read_chunks
from egressguard.detect.limits import Budget, Damaged, Sealed, Unreadable

_FRAME = struct.Struct(">II")  # The sizes of a name and of its content.
# Starting the process costs as much as this many members of an archive, and more.
_WEIGHT = 200
_DAMAGED, _ENCRYPTED = 3, 4


def pdf_members(file: IO[bytes], budget: Budget, spool: IO[bytes]) -> Iterator[Member]:
    budget.count_member(_WEIGHT)
    shutil.copyfileobj(file, spool)
    spool.seek(0)
    command = workers.command("pdf_worker.py")
    with subprocess.Popen(command, stdin=spool, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as worker:
        assert worker.stdout is not None
        try:
            while len(frame := worker.stdout.read(_FRAME.size)) == _FRAME.size:
                name_size, size = _FRAME.unpack(frame)
                budget.spend_shared(size)
                name = worker.stdout.read(name_size).decode(errors="replace")
                yield Member(read_chunks(worker.stdout, size), name)
            status = worker.wait()
        finally:
            worker.kill()
    if status == _ENCRYPTED:
        raise Sealed("the PDF needs a password")
    if status == _DAMAGED:
        raise Damaged("the PDF is damaged")
    if status:
        raise Unreadable("the PDF needs more time or memory than is allowed")
