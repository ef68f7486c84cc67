"""The columns of our tables, which are also the stored format."""
