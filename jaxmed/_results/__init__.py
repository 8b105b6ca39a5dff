"""The frozen result that every method returns."""
