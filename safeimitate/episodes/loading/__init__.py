"""From a file, a folder or an object in memory to episodes: telling its format, and choosing the reader."""
