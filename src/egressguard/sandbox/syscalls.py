"""The system calls that would reach past the namespaces."""

import errno
import hashlib
import platform
import socket
import tempfile
import termios
from pathlib import Path

from egressguard import state
from egressguard.model import GuardError

_TIOCLINUX = 0x541C


def syscall_filter() -> Path:
    """A seccomp program for bubblewrap. It is kept, since loading libseccomp takes longer than the rest."""
    recipe = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:16]
    path = state.folder("cache") / f"seccomp-{platform.machine()}-{recipe}.bpf"
    if not path.exists():
        state.write_private(path, _compile())
    return path


def _compile() -> bytes:
    try:
        import pyseccomp as seccomp
    except RuntimeError:
        raise GuardError(
            "libseccomp is not installed; install the package libseccomp2 or libseccomp"
        ) from None

    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    if older := {"x86_64": seccomp.Arch.X86, "aarch64": seccomp.Arch.ARM}.get(platform.machine()):
        rules.add_arch(older)
    # The kernel reads only the low half of these arguments.
    low_half = 0xFFFFFFFF
    # The terminal is shared, and these two would type into the user's shell.
    for request in (termios.TIOCSTI, _TIOCLINUX):
        rules.add_rule(
            seccomp.ERRNO(errno.EPERM), "ioctl", seccomp.Arg(1, seccomp.MASKED_EQ, low_half, request)
        )
    # A vsock reaches the hypervisor from any network namespace; io_uring could open one unseen.
    vsock = seccomp.Arg(0, seccomp.MASKED_EQ, low_half, socket.AF_VSOCK)
    rules.add_rule(seccomp.ERRNO(errno.EAFNOSUPPORT), "socket", vsock)
    # The user's session keyring is inherited, and holds their Kerberos tickets and disk keys.
    for name in ("io_uring_setup", "keyctl", "add_key", "request_key"):
        rules.add_rule(seccomp.ERRNO(errno.ENOSYS), name)
    with tempfile.TemporaryFile() as program:
        rules.export_bpf(program)
        program.seek(0)
        return program.read()
