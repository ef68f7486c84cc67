"""ONNX: its models as graphs, and the pairing of two recordings of them."""
