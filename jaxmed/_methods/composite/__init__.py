"""HDMT and DACT."""
