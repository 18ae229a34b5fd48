from job_fixtures import cold, job, make_photos, module_job, photos  # noqa: F401
