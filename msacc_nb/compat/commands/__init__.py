"""msaccucmp's commands and modes. `cli` loads each when it runs."""
