import pytest
from click.testing import CliRunner

from inspector.cli import main


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def command():
    """Runs the command in this process, which spares each test the import of torch."""
    return lambda *arguments: CliRunner().invoke(main, arguments, catch_exceptions=False)
