"""The labeled and the unlabeled stream: read, checked, and paired step by step."""
