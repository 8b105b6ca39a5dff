"""PS5. `method` takes the steps in the order of the paper."""
