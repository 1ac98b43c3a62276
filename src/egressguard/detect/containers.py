"""Which reader opens which kind of container."""

from collections.abc import Callable, Generator
from typing import IO, TYPE_CHECKING

from egressguard.detect import compression, gitpack, multipart, protobuf
from egressguard.detect.formats import Member
from egressguard.detect.limits import Budget, Sealed, Unreadable

if TYPE_CHECKING:
    from egressguard.detect.pdf import Worker


def members(
    kind: str,
    file: IO[bytes],
    budget: Budget,
    new_spool: Callable[[], IO[bytes]],
    media_type: str,
    pdf_workers: "list[Worker]",
) -> Generator[Member, None, None]:
    """`kind` is what `formats.identify` said. The caller closes the spools."""
    match kind:
        case "zip" | "tar" | "ar" | "office":
            from egressguard.detect import archives

            yield from archives.READERS[kind](file, budget)
        case "git":
            yield from gitpack.pack_members(file, budget, new_spool())
        case "pdf":
            from egressguard.detect.pdf import pdf_members

            yield from pdf_members(file, budget, new_spool(), pdf_workers)
        case "multipart":
            yield from multipart.part_members(file, budget, media_type)
        case "protobuf":
            yield from protobuf.message_members(file, budget)
        case "grpc":
            yield from protobuf.grpc_members(file, budget)
        case "grpc-text":
            yield Member(protobuf.frames_in_base64(file), media_type="application/grpc")
        case "sealed":
            raise Sealed("it is encrypted")
        case "foreign":
            raise Unreadable("it is an archive of a kind that is not supported, such as 7z or RAR")
        case _:
            yield Member(compression.decompress(file, kind, budget))
