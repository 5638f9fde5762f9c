"""Speed and accuracy, measured beside other libraries. Run `python -m benchmarks [NAME...]`."""
