import pytest
from planted_project import copy_project, kept_warm


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """Its devices open, and compute nothing."""
    with kept_warm(copy_project(tmp_path_factory.mktemp("project"), tensors=False)) as folder:
        yield folder


@pytest.fixture(scope="session")
def project_with_torch(tmp_path_factory):
    with kept_warm(copy_project(tmp_path_factory.mktemp("project"))) as folder:
        yield folder
