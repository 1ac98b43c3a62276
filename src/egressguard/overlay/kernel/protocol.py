"""The messages of linux/fuse.h that the driver uses. Fields that it ignores are padding here."""

from enum import IntEnum
from struct import Struct

MAJOR = 7
MINOR = 38
OLDEST_MINOR = 34  # Linux 5.15.
#: From Linux 6.6, a write that goes around the page cache also drops the pages that it outdates.
COHERENT_DIRECT_WRITES_MINOR = 39
ROOT_ID = 1
MAX_WRITE = 1024 * 1024


class Opcode(IntEnum):
    LOOKUP = 1
    FORGET = 2
    GETATTR = 3
    SETATTR = 4
    READLINK = 5
    SYMLINK = 6
    MKNOD = 8
    MKDIR = 9
    UNLINK = 10
    RMDIR = 11
    RENAME = 12
    LINK = 13
    OPEN = 14
    READ = 15
    WRITE = 16
    STATFS = 17
    RELEASE = 18
    FSYNC = 20
    SETXATTR = 21
    GETXATTR = 22
    LISTXATTR = 23
    REMOVEXATTR = 24
    INIT = 26
    FSYNCDIR = 30
    CREATE = 35
    INTERRUPT = 36
    DESTROY = 38
    BATCH_FORGET = 42
    FALLOCATE = 43
    READDIRPLUS = 44
    RENAME2 = 45
    LSEEK = 46


# INIT flags
ASYNC_READ = 1 << 0
ATOMIC_O_TRUNC = 1 << 3
BIG_WRITES = 1 << 5
DO_READDIRPLUS = 1 << 13
PARALLEL_DIROPS = 1 << 18
POSIX_ACL = 1 << 20
MAX_PAGES = 1 << 22
CACHE_SYMLINKS = 1 << 23
HANDLE_KILLPRIV_V2 = 1 << 28

# Flags in the reply to OPEN
DIRECT_IO = 1 << 0
KEEP_CACHE = 1 << 1
NOFLUSH = 1 << 5

# Which fields of SETATTR count
SET_MODE, SET_UID, SET_GID, SET_SIZE, SET_ATIME, SET_MTIME, SET_HANDLE, SET_ATIME_NOW, SET_MTIME_NOW = (
    1 << bit for bit in range(9)
)

WRITE_FROM_CACHE = 1
FSYNC_DATA_ONLY = 1
NOTIFY_INVAL_INODE, NOTIFY_INVAL_ENTRY, NOTIFY_STORE = 2, 3, 4

IN_HEADER = Struct("=4xIQQIII4x")  # opcode, unique, node, uid, gid, pid
OUT_HEADER = Struct("=IiQ")  # length, error or notification, unique

# inode, size, blocks, three times, their nanoseconds, mode, links, uid, gid, device, block size
ATTRIBUTES = Struct("=3Q3q9I4x")
ENTRY_OUT = Struct("=Q8xQQII")  # node, then the name's and the attributes' seconds and nanoseconds
ATTR_OUT = Struct("=QI4x")
NO_ENTRY = bytes(ENTRY_OUT.size + ATTRIBUTES.size)
DIRENT = Struct("=QQII")  # inode, next offset, name length, type

INIT_IN = Struct("=IIII")  # major, minor, read-ahead, flags
INIT_OUT = Struct("=IIIIHHIIH34x")  # the same, two queue limits, write size, time step, pages
NUMBER = Struct("=Q")
COUNT = Struct("=I4x")
FORGET_ONE = Struct("=QQ")
SETATTR_IN = Struct("=I4xQQ8xqq8xII4xI4xII4x")  # valid, handle, size, 2 times, their ns, mode, uid, gid
MKNOD_IN = Struct("=I12x")
RENAME2_IN = Struct("=QI4x")
CREATE_IN = Struct("=II8x")  # flags, mode
OPEN_OUT = Struct("=QI4x")
TRANSFER_IN = Struct("=QQII8xI4x")  # handle, offset, size, transfer flags, the file's flags
HANDLE_AND_FLAGS = Struct("=QI4x")
FALLOCATE_IN = Struct("=QQQI4x")
LSEEK_IN = Struct("=QqI4x")
SETXATTR_IN = Struct("=II")  # size, flags
STATFS_OUT = Struct("=5Q3I28x")
INVAL_INODE_OUT = Struct("=Qqq")
INVAL_ENTRY_OUT = Struct("=QI4x")
STORE_OUT = Struct("=QQI4x")
