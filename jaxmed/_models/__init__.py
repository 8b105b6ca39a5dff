"""The statistics that several methods share."""
