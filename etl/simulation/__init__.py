"""A simulated GAMA and KiDS survey, with injected anomalies."""
