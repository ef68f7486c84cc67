"""Tables in, tables out: matching, comparison, diagnosis and regressions."""
