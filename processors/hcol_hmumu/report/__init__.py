"""results.json and report.html of the H → μμ study."""
