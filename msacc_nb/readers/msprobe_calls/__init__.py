"""What msprobe's dumps and its result files share: the names of calls, and the edges between them."""
