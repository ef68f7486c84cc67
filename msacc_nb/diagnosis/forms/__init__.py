"""The second stage: what form an error has. These describe, and `size.scoring` decides what that proves."""
