"""Photos: finding them, decoding them, and showing them."""
