"""Reading tables; saving and loading results."""
