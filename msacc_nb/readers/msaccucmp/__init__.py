"""msaccucmp's result file. `compat` writes one."""
