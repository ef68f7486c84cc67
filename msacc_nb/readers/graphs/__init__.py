"""Model graphs, and the golden tensor that each device output stands for."""
