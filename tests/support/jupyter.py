"""A real JupyterLab on the loopback interface, with its settings in a folder of its own."""

import json
import os
import secrets
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

_FOLDERS = (
    *("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"),
    *("JUPYTERLAB_WORKSPACES_DIR", "JUPYTERLAB_SETTINGS_DIR"),
)
_KERNEL = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"


def isolated_environment(folder):
    """Variables that keep Jupyter out of the user's home, and let its kernels import from here."""
    return {
        **os.environ,
        **{name: str(folder / f".{name.lower()}") for name in _FOLDERS},
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "OMP_NUM_THREADS": "1",
    }


def write_notebook(path, *cells):
    import nbformat

    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    notebook.metadata.kernelspec = {
        "name": "python3",
        "display_name": "Python",
        "language": "python",
    }
    nbformat.write(notebook, path)


class Lab:
    def __init__(self, folder, url, token):
        self.folder, self._url, self._token = folder, url, token

    def open(self, page, name):
        page.goto(
            f"{self._url}lab/workspaces/{secrets.token_hex(4)}/tree/{name}?token={self._token}"
        )
        page.locator(".jp-Notebook .jp-Cell").first.wait_for()

    def start(self, page, name, *cells):
        """Write a notebook, open it and wait for its kernel."""
        write_notebook(self.folder / name, *cells)
        self.open(page, name)
        page.wait_for_function(f"{_KERNEL}?.status === 'idle'")

    def run(self, page, name, *cells):
        self.start(page, name, *cells)
        self.command(page, "notebook:run-all-cells")

    @staticmethod
    def command(page, name, **arguments):
        run = "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }"
        page.evaluate(run, [name, arguments])

    @staticmethod
    def evaluate(page, expression):
        """The repr of a Python expression in the open notebook's kernel."""
        script = f"""async (value) => {{
            const request = {{code: "", silent: true, user_expressions: {{value}}}};
            const {{content}} = await {_KERNEL}.requestExecute(request).done;
            return content.user_expressions.value;
        }}"""
        result = page.evaluate(script, expression)
        assert result["status"] == "ok", result
        return result["data"]["text/plain"]


@contextmanager
def jupyterlab(folder):
    token, environment = secrets.token_hex(16), isolated_environment(folder)
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"),
        f"--IdentityProvider.token={token}",
        "--LabApp.expose_app_in_browser=True",
        "--LabApp.news_url=None",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    settings = Path(environment["JUPYTERLAB_SETTINGS_DIR"], "@jupyterlab/apputils-extension")
    settings.mkdir(parents=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    log = folder / ".server.log"
    with log.open("w") as stream:
        server = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=stream, stderr=stream
        )
    try:
        deadline = time.monotonic() + 120
        while "is running at" not in log.read_text():
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        (record,) = Path(environment["JUPYTER_RUNTIME_DIR"]).glob("jpserver-*.json")
        yield Lab(folder, f"http://127.0.0.1:{json.loads(record.read_text())['port']}/", token)
    finally:
        server.terminate()
        server.wait()
