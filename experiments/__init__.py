"""Studies and benchmarks, one script per question. Run each as ``python -m experiments.<name>``."""
