"""`TableClassifier`: from raw columns and a few labels to a saved model."""
