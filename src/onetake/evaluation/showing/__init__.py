"""Results as tables and figures: for the terminal, the report and a paper."""
