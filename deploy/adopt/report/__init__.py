"""Step 6 of an adoption: tells the user what has changed, what is still open, and what to do next.

`build.py` judges the finished manifests, adds the `warnings`, and returns the `Report` of `model.py`. `text.py` words
that report for a terminal, and `output.py` turns it into JSON and saves it beside the config.
"""
