"""Statistics for instrument and reduction faults, each based on a signal that no galaxy produces."""
