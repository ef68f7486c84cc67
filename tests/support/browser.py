"""Chromium, a Jupyter server on this machine, and a way to talk to the kernel behind a page."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import nbformat
from jupyter_client import BlockingKernelClient
from playwright.sync_api import expect, sync_playwright

PATIENCE = 120
"""Seconds to wait for any one thing. A loaded machine is slow, and a passing test never waits this long."""

_SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/docmanager-extension/plugin": {"autosave": False},
}


def find_chromium():
    """The browser that MSACC_NB_CHROMIUM names, or else one on PATH, or None."""
    names = (os.environ.get("MSACC_NB_CHROMIUM"), "chromium", "chromium-browser", "google-chrome")
    return next(filter(None, (shutil.which(name) for name in names if name)), None)


@contextmanager
def chromium():
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium())
        yield browser
        browser.close()


@contextmanager
def new_page(browser, allowed, width=1280, height=1700, **options):
    """A page that can reach only addresses starting with `allowed`. It lists its `errors` and `blocked` requests."""
    context = browser.new_context(viewport={"width": width, "height": height}, **options)
    context.set_default_timeout(PATIENCE * 1000)
    page = context.new_page()
    page.errors, page.blocked = [], []
    page.on("pageerror", lambda error: page.errors.append(error.stack or str(error)))

    def block(route):
        page.blocked.append(route.request.url)
        route.abort()

    context.route(lambda url: not url.startswith((allowed, "blob:", "data:")), block)
    try:
        yield page
    finally:
        context.close()


def until(condition, what):
    """Poll something outside the page, which Playwright cannot wait for."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}"
        time.sleep(0.05)
    return result


class Jupyter:
    """One server for JupyterLab and Notebook 7, with its settings and files all in `folder`."""

    def __init__(self, folder):
        self.folder, self._token = Path(folder), secrets.token_hex()
        self._runtime = self.folder / "runtime"
        for name, values in _SETTINGS.items():
            path = self.folder / "settings" / f"{name}.jupyterlab-settings"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(values))
        homes = {"JUPYTER_CONFIG": "config", "JUPYTER_DATA": "data", "JUPYTER_RUNTIME": "runtime"}
        homes |= {"JUPYTERLAB_SETTINGS": "settings", "JUPYTERLAB_WORKSPACES": "workspaces"}
        environment = {f"{name}_DIR": str(self.folder / part) for name, part in homes.items()}
        environment |= {"JUPYTER_TOKEN": self._token, "IPYTHONDIR": str(self.folder / "ipython")}
        command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"]
        command += ["--expose-app-in-browser", "--JupyterNotebookApp.expose_app_in_browser=True"]
        command += ["--LabApp.extension_manager=readonly", "--LabApp.news_url=None"]
        with (self.folder / "server.log").open("w") as log:
            self._process = subprocess.Popen(command, cwd=folder, env=os.environ | environment, stdout=log, stderr=log)

    def __enter__(self):
        def address():
            assert self._process.poll() is None, (self.folder / "server.log").read_text()
            texts = [path.read_text() for path in self._runtime.glob("jpserver-*.json")]
            return texts and texts[0].endswith("}") and json.loads(texts[0])["url"]

        try:
            self.url = until(address, "the Jupyter server")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait(PATIENCE)

    @contextmanager
    def notebook(self, page, cells, app="lab"):
        """Open these cells in "lab" or "notebook", run them all, and yield the `Kernel`."""
        name = uuid4().hex
        spec = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)), metadata=spec)
        nbformat.write(notebook, self.folder / f"{name}.ipynb")
        route = f"lab/workspaces/{name}/tree" if app == "lab" else "notebooks"
        page.goto(f"{self.url}{route}/{name}.ipynb?token={self._token}")
        session = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session"
        page.wait_for_function(f"{session}?.kernel?.status === 'idle'")
        page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
        client = BlockingKernelClient()
        client.load_connection_file(str(self._runtime / f"kernel-{page.evaluate(f'{session}.kernel.id')}.json"))
        client.start_channels(iopub=False, stdin=False, hb=False, control=False)
        try:
            yield Kernel(client, self.folder / f"{name}.ipynb")
        finally:
            client.stop_channels()


class Kernel:
    def __init__(self, client, path):
        self._client, self.path = client, path

    def run(self, code="", expression="None"):
        """Run code, and return the value of an expression that JSON can hold."""
        wanted = {"value": f"__import__('IPython').display.Pretty(__import__('json').dumps({expression}))"}
        reply = self._client.execute(code, user_expressions=wanted, store_history=False, reply=True, timeout=PATIENCE)
        assert reply["content"]["status"] == "ok", reply["content"]
        result = reply["content"]["user_expressions"]["value"]
        assert result["status"] == "ok", result
        return json.loads(result["data"]["text/plain"])

    def expect(self, expression, value):
        """Wait until the browser's change has reached Python."""
        until(lambda: self.run(expression=expression) == value, f"{expression} == {value!r}")
