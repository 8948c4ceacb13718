"""Tables that come in batches.

`batches` and `parquet` yield them, `survey` is the first pass, `matrix` makes the later ones, and `binned`
keeps their result.
"""
