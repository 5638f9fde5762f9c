"""All SQL of the detectors package: reads the detectors' inputs and stores their results."""
