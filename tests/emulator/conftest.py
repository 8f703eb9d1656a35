from tests.validate.conftest import kernel  # noqa: F401
