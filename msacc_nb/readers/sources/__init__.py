"""One module for each tool that writes dumps. `readers.dump.SOURCES` registers them."""
