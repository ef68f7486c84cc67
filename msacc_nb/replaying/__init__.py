"""`replay`: run the reference model on the dump's own values, to measure the error that each op adds."""
