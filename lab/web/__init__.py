"""The web inspector, and the reports that are made of its pages."""
