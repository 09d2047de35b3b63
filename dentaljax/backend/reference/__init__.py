"""The plain definition of every tuned operation. The tests compare all other implementations with these."""
