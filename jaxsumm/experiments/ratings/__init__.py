"""Blind human rating, as in Le's Table 4: sheets go out, and come back as a table."""

CRITERIA = ("relevance", "grammaticality")
KEY, SHEETS = "key.json", "sheets"
