"""The verdict where a replay has measured the error that each op adds."""
