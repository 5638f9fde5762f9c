"""Virtual Observatory services: the Table Access Protocol (TAP) and Simple Cone Search."""
