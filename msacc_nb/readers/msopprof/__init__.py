"""The kernel cases that msopprof launches."""
