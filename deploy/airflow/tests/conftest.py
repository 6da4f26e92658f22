import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from rig import Ferry

# Airflow reads these when it is imported. The tests use none of the machine's Airflow settings or
# cloud credentials, and nothing that they start reports to anyone.
for name in [name for name in os.environ if name.startswith(("AIRFLOW", "BQFERRY_", "AWS_", "GOOGLE_"))]:
    del os.environ[name]
HOME = tempfile.mkdtemp(prefix="bqferry-airflow-")
os.environ.update(
    AIRFLOW_HOME=HOME,
    AIRFLOW__CORE__LOAD_EXAMPLES="False",
    AIRFLOW__CORE__HOSTNAME_CALLABLE="socket.gethostname",
    AIRFLOW__USAGE_DATA_COLLECTION__ENABLED="False",
    SCARF_ANALYTICS="false",
    NO_PROXY="127.0.0.1",
    AWS_ACCESS_KEY_ID="test",
    AWS_SECRET_ACCESS_KEY="test",
    AWS_EC2_METADATA_DISABLED="true",
    GOOGLE_APPLICATION_CREDENTIALS=f"{HOME}/no-credentials.json",
    GCE_METADATA_HOST="127.0.0.1:1",
)


def pytest_unconfigure():
    shutil.rmtree(HOME)


@pytest.fixture(scope="session")
def binary(tmp_path_factory):
    """The binary that E2E_BINARY names, or else one built from the checkout."""
    if given := os.environ.get("E2E_BINARY"):
        return str(Path(given).absolute())
    path = tmp_path_factory.mktemp("bin") / "bqferry"
    root = Path(__file__).parents[3]
    subprocess.run(["go", "build", "-ldflags=-s -w", "-o", path, "./cmd/bqferry"], cwd=root, check=True)
    return str(path)


@pytest.fixture
def ferry(binary, tmp_path):
    ferry = Ferry(binary, tmp_path)
    yield ferry
    ferry.close()
