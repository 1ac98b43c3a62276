"""The kernel's inodes, and the names under which it knows them."""

import errno
import stat
from collections.abc import Iterator

from msgspec import Struct

from egressguard.overlay.folder import Target, failure
from egressguard.overlay.reading import Reader


class Node(Struct, eq=False, gc=False):
    """Hard links share a node, so that they share pages and locks. Kept small: there may be millions."""

    id: int
    inode: int
    #: The S_IFMT bits.
    kind: int
    #: None for the root, and once the last known name is gone; `name` is then the last whole path.
    parent: "Folder | None" = None
    name: str = ""
    other_names: "tuple[tuple[Folder, str], ...]" = ()
    #: How many answers have named it, less those that the kernel has forgotten.
    lookups: int = 0
    #: The stamp of the attributes that the kernel holds.
    version: int | None = None
    #: False if the file was then so fresh that it could change again and keep that stamp.
    is_settled: bool = False
    #: None while the kernel has no pages of it; otherwise whether they are those of `version`.
    pages_valid: bool | None = None
    files: tuple[Reader, ...] = ()
    #: Reaches it after we have deleted its last known name.
    pinned: int | None = None

    @property
    def path(self) -> str:
        return self.parent.prefix + self.name if self.parent else self.name

    @property
    def has_pages_in_use(self) -> bool:
        return self.pages_valid is not None and (bool(self.files) or self.kind == stat.S_IFLNK)

    def names(self) -> "tuple[tuple[Folder, str], ...]":
        return ((self.parent, self.name), *self.other_names) if self.parent else ()

    def target(self) -> Target:
        if self.parent is None:
            held = self.files[0].descriptor if self.files else self.pinned
            return Target(self.name, (), self.inode, held)
        aliases = tuple(folder.prefix + name for folder, name in self.other_names) if self.other_names else ()
        return Target(self.parent.prefix + self.name, aliases, self.inode)

    def add_name(self, parent: "Folder", name: str) -> None:
        parent.children[name] = self
        if self.parent is None:
            self.parent, self.name = parent, name
        else:
            self.other_names += ((parent, name),)

    def drop_name(self, parent: "Folder", name: str) -> None:
        del parent.children[name]
        rest = [link for link in self.names() if link != (parent, name)]
        self.parent, self.name = rest[0] if rest else (None, parent.prefix + name)
        self.other_names = tuple(rest[1:])


class Folder(Node, eq=False, gc=False):
    children: dict[str, Node] = {}
    #: What precedes a child's name in its path.
    prefix: str = ""
    #: Whether a chain of names still leads here from the root.
    is_reachable: bool = True
    #: Its inotify watch. Without one, the kernel may keep nothing about it for long.
    watch: int | None = None

    def child_path(self, name: str) -> str:
        if not self.is_reachable:
            raise failure(errno.ESTALE)
        return self.prefix + name

    def as_parent(self) -> Target:
        """What is cached of its names must come from this very folder, not from one that took its place."""
        return Target(self.child_path("").removesuffix("/"), (), self.inode)

    def add_name(self, parent: "Folder", name: str) -> None:
        super().add_name(parent, name)
        for folder in self.subtree():
            folder.prefix, folder.is_reachable = f"{folder.path}/", parent.is_reachable

    def drop_name(self, parent: "Folder", name: str) -> None:
        super().drop_name(parent, name)
        for folder in self.subtree():
            folder.is_reachable = False

    def subtree(self) -> "Iterator[Folder]":
        """Itself and the folders below it, parents first."""
        waiting = [self]
        while waiting:
            yield (folder := waiting.pop())
            waiting += [child for child in folder.children.values() if isinstance(child, Folder)]

    def is_within(self, other: "Folder") -> bool:
        above: Folder | None = self
        while above is not None and above is not other:
            above = above.parent
        return above is other
