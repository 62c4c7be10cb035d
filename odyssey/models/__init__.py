"""A trained network, apart from its study."""
