"""What the readers of all vendors build on: folders, text, sheets, and a graph as plain records."""
