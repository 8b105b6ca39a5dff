"""Products and factorisations of large matrices."""
