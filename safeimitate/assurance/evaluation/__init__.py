"""`evaluate`: from episodes to rows, to measures with intervals, and to tables, plots and files."""
