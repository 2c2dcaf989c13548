"""What a method returns: results, posteriors, charts and the HTML page."""
