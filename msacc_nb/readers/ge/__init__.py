"""GE, Ascend's graph engine: its dumps, graphs and overflow records, and the pairing of fused ops."""
