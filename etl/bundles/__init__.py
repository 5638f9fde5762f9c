"""Exports releases as directories of files (bundles), and verifies and imports them."""
