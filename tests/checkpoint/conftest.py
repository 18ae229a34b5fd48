from studies.conftest import cold, job, make_photos, photos  # noqa: F401
