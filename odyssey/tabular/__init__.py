"""Tables as programs write them and as people save them."""
