"""Who a classifier serves worst, and how sure that is. Free of Keras."""
