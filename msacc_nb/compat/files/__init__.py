"""Files under msaccucmp's names and with its columns, for the scripts and people that expect them."""
