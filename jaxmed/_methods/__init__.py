"""A module or a folder for each method, or for a family of them. None imports another."""
