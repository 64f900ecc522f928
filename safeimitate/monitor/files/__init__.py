"""A monitor to and from the header and arrays of `safeimitate.storage`."""
