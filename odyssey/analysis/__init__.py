"""From a search's results to findings."""
