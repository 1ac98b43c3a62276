"""The text and attachments of a PDF, read by PDFium in a process of its own."""

import contextlib
import shutil
import socket
import struct
import subprocess
import weakref
from collections.abc import Iterator
from typing import IO

from egressguard.detect import workers
from egressguard.detect.formats import Member, read_chunks
from egressguard.detect.limits import Budget, Damaged, Sealed, Unreadable

_FRAME = struct.Struct(">II")  # The sizes of a name and of its content; or 0, and the document's status.
# Opening one costs as much as this many members of an archive.
_WEIGHT = 50
_DAMAGED, _ENCRYPTED = 3, 4


class Worker:
    """Takes longer to start than a PDF takes to read, so one scan uses it again. Ends when dropped."""

    def __init__(self) -> None:
        self.requests, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                workers.command("pdf_worker.py"),
                stdin=theirs.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        assert process.stdout is not None
        self.answers = process.stdout
        weakref.finalize(self, _stop, process, self.requests)


def _stop(process: "subprocess.Popen[bytes]", requests: socket.socket) -> None:
    with process, requests:
        process.kill()


def pdf_members(file: IO[bytes], budget: Budget, spool: IO[bytes], idle: list[Worker]) -> Iterator[Member]:
    budget.count_member(_WEIGHT)
    shutil.copyfileobj(file, spool)
    spool.seek(0)
    worker = idle.pop() if idle else Worker()
    with contextlib.suppress(ConnectionError):  # A dead one gives no answer, which is reported below.
        socket.send_fds(worker.requests, [b"."], [spool.fileno()])
    while len(frame := worker.answers.read(_FRAME.size)) == _FRAME.size:
        name_size, size = _FRAME.unpack(frame)
        if not name_size:
            idle.append(worker)
            if size == _ENCRYPTED:
                raise Sealed("the PDF needs a password")
            if size == _DAMAGED:
                raise Damaged("the PDF is damaged")
            return
        budget.spend_shared(size)
        name = worker.answers.read(name_size).decode(errors="replace")
        yield Member(read_chunks(worker.answers, size), name)
    raise Unreadable("the PDF needs more time or memory than is allowed")
