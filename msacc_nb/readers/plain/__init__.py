"""What people save by hand: arrays, .npy, .pt, safetensors and raw files."""
