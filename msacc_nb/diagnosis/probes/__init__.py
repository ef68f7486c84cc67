"""Tests that read a candidate's values. Each holds a bounded number of them at once."""
