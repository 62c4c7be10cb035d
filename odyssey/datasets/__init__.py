"""Files in, sequences of arrays out."""
