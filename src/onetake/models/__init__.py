"""Networks and module tools."""
