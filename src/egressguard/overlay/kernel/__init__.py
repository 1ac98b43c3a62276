"""The driver that speaks the protocol of linux/fuse.h directly, so that the kernel may cache freely."""
