"""ATB, the library under MindIE."""
