from job_fixtures import cold, job, make_photos, photos  # noqa: F401
