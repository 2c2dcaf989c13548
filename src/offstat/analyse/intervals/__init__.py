"""Means of amounts that respondents gave as points, as ranges or as both."""
