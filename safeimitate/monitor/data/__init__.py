"""Episodes as a monitor takes them: columns in order, fingerprints, and the excerpts that it keeps."""
