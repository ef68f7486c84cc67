"""Pair an ONNX export with a recording of its PyTorch model, from names, edges and shapes.

`modules` and `values` are the two sides. `placing` puts each node into a module call, `matching` finds the value that
crosses a call's border where a tensor does, and `leftovers` accounts for the rest.
"""
