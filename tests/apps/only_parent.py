"""An app that lists a workflow, and leaves out its child."""

from workflows import Festival, hall

app = [Festival, hall]
