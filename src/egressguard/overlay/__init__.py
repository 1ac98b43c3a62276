"""A file system that shows a real folder through the file rules. It holds no rules of its own."""
