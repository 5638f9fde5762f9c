"""Anomaly detectors, which compute scores and embeddings from batches of sources."""
