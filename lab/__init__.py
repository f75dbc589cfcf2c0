"""The lab: processes, scenarios, the audit, the explorer, the inspector and the command line."""
