"""Where names fail, or mean something else on the other side: pair by samples of the values, and by order."""
