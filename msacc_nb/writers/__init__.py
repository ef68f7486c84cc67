"""Tables in, files out: the HTML report, CSVs and reproducers."""
