"""What a pairing rule is written against."""
