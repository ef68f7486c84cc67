"""AMCT, Ascend's quantiser: its files, and the pairing of a quantised run with a float golden."""
