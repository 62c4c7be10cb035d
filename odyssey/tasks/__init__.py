"""What a network's outputs mean: the loss and the metric for each kind of target."""
