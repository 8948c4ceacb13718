from fastensemble.data.streaming.binned import BinnedTable  # noqa: F401
