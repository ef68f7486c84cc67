"""What PyPTO's pass verification leaves on disk, in the names of 0.2 and of later versions."""
