"""Files and Python data to trees whose values remember where they were written."""
