"""Writes the parts of each PDF whose descriptor `pdf.py` sends. Run by path, to start quickly."""

import contextlib
import ctypes
import resource
import signal
import socket
import struct
import sys
from collections.abc import Iterator
from typing import IO, Any

_MEMORY = 512 << 20
_SECONDS = 60


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    requests = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(requests, 1, 1)[1]:
        signal.alarm(_SECONDS)
        with open(descriptors[0], "rb") as file:
            status = _read(file)
        sys.stdout.buffer.write(struct.pack(">II", 0, status))
        sys.stdout.buffer.flush()
        signal.alarm(0)


def _read(file: IO[bytes]) -> int:
    import pypdfium2 as pdfium

    with contextlib.suppress(ValueError):  # macOS has no such limit, and a lower one may be in force.
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY, _MEMORY))
    try:
        with contextlib.closing(pdfium.PdfDocument(file)) as document:
            for number, page in enumerate(document, 1):
                text = [page.get_textpage().get_text_range(), *_notes(pdfium.raw, page)]
                _write(f"page {number}", "\n".join(text).encode(errors="replace"))
                page.close()
            for index in range(document.count_attachments()):
                attachment = document.get_attachment(index)
                _write(attachment.get_name() or "attachment", bytes(attachment.get_data()))
    except pdfium.PdfiumError as error:
        return 4 if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY) else 3
    return 0


def _notes(raw: Any, page: Any) -> Iterator[str]:
    """Comments, and what was typed into form fields."""
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        note = raw.FPDFPage_GetAnnot(page, index)
        for key in (b"Contents", b"V"):
            size = raw.FPDFAnnot_GetStringValue(note, key, None, 0)
            buffer = (ctypes.c_ushort * (size // 2))()
            raw.FPDFAnnot_GetStringValue(note, key, buffer, size)
            yield bytes(buffer)[:-2].decode("utf-16-le", "replace")
        raw.FPDFPage_CloseAnnot(note)


def _write(name: str, content: bytes) -> None:
    encoded = name.encode(errors="replace")
    sys.stdout.buffer.write(struct.pack(">II", len(encoded), len(content)) + encoded + content)


if __name__ == "__main__":
    main()
