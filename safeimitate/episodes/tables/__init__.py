"""From a flat run of steps to episodes: the roles of its columns, the order of its rows, and where to cut."""
