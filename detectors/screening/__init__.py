"""Screens, which flag instrument and reduction faults before any detector is fitted."""
