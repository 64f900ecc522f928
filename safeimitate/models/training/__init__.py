"""Training the networks, with hand-written gradients."""
