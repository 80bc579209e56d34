"""The Keras surface of the method: `compile`, `fit`, logs and saving."""
