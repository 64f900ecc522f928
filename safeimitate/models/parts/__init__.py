"""What models are built from, each as plain arrays with a kernel."""
