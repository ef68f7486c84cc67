"""Tables and tensors, reduced to what one picture can hold."""
