"""The models of a comparison, as its results name them."""

OURS = "keras-sfrl"
BALANCED = "keras-sfrl with balance"
SIMCLR = "SimCLR, same head"
LABELED_ONLY = "labeled only"
LABELED_TOP_K = "labeled only, top-k"
LABELED_BALANCED = "labeled only, balanced"
LOGISTIC = "logistic regression"
BOOSTING = "boosting"
PEERS = (SIMCLR, LABELED_ONLY, LABELED_TOP_K, LABELED_BALANCED, LOGISTIC, BOOSTING)

MATCHED = "matched peer"
ALL_LABELS = "ceiling: all labels"
GIVEN_GROUPS = "ceiling: given the groups"
