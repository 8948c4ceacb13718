from tests.meta.conftest import seeded_default_generator  # noqa: F401
