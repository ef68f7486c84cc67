"""What this package writes: recordings and results."""
