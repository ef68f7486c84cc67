"""Who pairs with whom, from headers only. `pairing.pair` runs the stages."""
