from fastensemble.data.streaming.matrix import BatchReader, binned_rows  # noqa: F401
