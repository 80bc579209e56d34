"""Did the method help on this table? The model against its peers, over splits."""
