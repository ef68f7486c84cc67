"""Who pairs with whom, from headers only: an ordered list of rules, and one resolver. It knows no vendor."""
