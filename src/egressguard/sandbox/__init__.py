"""`run`: the namespaces around a command, and the processes that guard it."""
