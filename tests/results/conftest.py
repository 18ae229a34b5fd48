from benchmark.conftest import bench, own_photos, photos  # noqa: F401
from job_fixtures import job, module_job  # noqa: F401
