from fastensemble.data.streaming.batches import Batch, Batches, count_of, naming, predict_batches  # noqa: F401
