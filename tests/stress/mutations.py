"""Small changes to the contents of a model file or a checkpoint, of the kind that a checksum would catch."""

import traceback
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import fastensemble as fe
from tests.stress.tables import pick

ODD_VALUES = (None, True, False, -1, 0, 1, 2, 3, 255, 2**31 - 1, 2**70, 0.5, -0.5, 1e300, "", "auto", [], [0])
ODD_VALUES += ({"float": "nan"}, {"tuple": []}, {"tuple": [0.5]}, {"dict": []}, {"range": [0, 10**12, 1]})


def mutated_array(rng, array):
    if array.dtype.names:
        array, name = array.copy(), pick(rng, *array.dtype.names)
        array[name] = _with_odd_item(rng, array[name])
        return array
    if array.ndim == 0 or (array.size and rng.random() < 0.65):
        return _with_odd_item(rng, array)
    shapes = array[:-1], array[:0], array[..., :1], array[None], array.ravel(), array.T, array[::-1]
    return pick(rng, *shapes, np.concatenate([array, array], axis=-1), np.zeros(array.shape, np.int16)).copy()


def _with_odd_item(rng, array):
    flat, kind = array.flatten(), array.dtype.kind
    at = pick(rng, 0, -1, rng.integers(len(flat)), rng.integers(len(flat)), slice(None))
    if kind in "iu":
        limits, other = np.iinfo(array.dtype), int(rng.choice(flat))
        value = pick(rng, -1, 0, 1, other, other + 1, other - 1, int(flat.max()) + 1, limits.min, limits.max)
        flat[at] = min(max(value, limits.min), limits.max)
    elif kind == "f":
        flat[at] = pick(rng, 0, -1, np.nan, np.inf, np.finfo(array.dtype).max, np.finfo(array.dtype).tiny)
    else:
        flat[at] = rng.choice(flat)
    return flat.reshape(array.shape)


def mutate_item(rng, container, key, n_objects):
    """Drops or replaces a value of a manifest, or something inside it."""
    value = container[key]
    if isinstance(value, list | dict) and value and "object" not in value and rng.random() < 0.7:
        inner = pick(rng, *(value if isinstance(value, dict) else range(len(value))))
        mutate_item(rng, value, inner, n_objects)
    elif rng.random() < 0.15:
        del container[key]
    elif type(value) is int and rng.random() < 0.4:
        container[key] = value + pick(rng, -1, 1)
    elif isinstance(value, list) and rng.random() < 0.5:
        container[key] = value + value[-1:]
    elif n_objects and rng.random() < 0.3:
        container[key] = {"object": int(rng.integers(n_objects))}
    else:
        container[key] = pick(rng, *ODD_VALUES)


@contextmanager
def allowing_plain_refusals():
    """Those that the package raises in its own words, unlike what NumPy or Python say of a broken model."""
    try:
        yield
    except MemoryError:  # a sound model may claim very many rows or columns
        pass
    except (TypeError, ValueError) as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        if not (
            Path(last.filename).is_relative_to(Path(fe.__file__).parent) and last.line.startswith("raise")
        ):
            raise
