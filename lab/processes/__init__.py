"""Starting, watching, disturbing and stopping a lab's processes."""

# How the supervisor starts a child, which then needs none of the command line's imports.
CHILD = "--child"
