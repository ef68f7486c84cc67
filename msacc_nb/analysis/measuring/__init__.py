"""Run the kernel over matched pairs: one pair at a time, in batches, and on threads or a cluster."""
