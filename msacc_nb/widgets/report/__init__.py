"""The explorer as one HTML file."""
