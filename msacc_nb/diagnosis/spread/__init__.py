"""The third stage: where an error goes, and so which op is to blame."""
