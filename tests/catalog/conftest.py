from tests.functional.daily.users import user  # noqa: F401
