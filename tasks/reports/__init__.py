"""What people read: terminal output, plots, the data report, the HTML report and the Prefect UI."""
