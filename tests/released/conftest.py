from tests.service.conftest import canned, empty_database, queue, service  # noqa: F401
from tests.service.postgres import database_url, postgres  # noqa: F401
from tests.standin.fixtures import github, normal_priority  # noqa: F401
