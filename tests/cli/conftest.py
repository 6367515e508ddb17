import pytest
from click.testing import CliRunner

from inspector.cli import main


class Left(BaseException):
    """Stands for the end of the process."""


class Process:
    name = main.name

    def main(self, **options):
        try:
            main.main(**options)
        except Left as left:
            raise SystemExit(*left.args) from None


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def command(monkeypatch):
    """Runs the command in this process, which spares each test the import of torch."""

    def leave(status):
        raise Left(status)

    monkeypatch.setattr("inspector.capture.script.leave", leave)
    return lambda *arguments: CliRunner().invoke(Process(), arguments, catch_exceptions=False)
