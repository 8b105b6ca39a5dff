"""Effects of the mediators that vary with the exposure, or with a moderator."""
