"""The first stage: how much of a row's error starts there."""
