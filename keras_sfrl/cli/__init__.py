"""The `keras-sfrl` command: arguments and printing. It imports the rest lazily."""
