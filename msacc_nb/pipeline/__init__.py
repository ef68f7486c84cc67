"""The steps in turn: read, pair, measure and judge."""
