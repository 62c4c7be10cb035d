"""What goes on inside a trained network: lesions, gates, Jacobians and gradients."""
