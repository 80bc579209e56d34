"""Tables as users bring them: their files, columns and cells. Free of Keras."""
