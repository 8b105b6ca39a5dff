"""What builds the manual's site and runs its examples."""
