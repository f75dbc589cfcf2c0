"""Starting, watching, disturbing and stopping a lab's processes."""
