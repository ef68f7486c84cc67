"""Learn an op from its golden inputs and output, and run it on the actual inputs.

What the actual output differs by then is the op's own error, however wrong its inputs are.
"""
