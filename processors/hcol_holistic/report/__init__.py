"""The holistic study's results.json and report."""
