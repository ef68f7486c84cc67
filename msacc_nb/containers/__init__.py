"""Single files: their headers, and a tensor's bytes on demand."""
