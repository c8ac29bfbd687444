"""All that happens before the first update: settings, checks, the plan and its forecast."""
