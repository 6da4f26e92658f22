"""The real bqferry binary, in a folder of its own."""

import json
import os
import signal
import socket
import subprocess
import time

import httpx

PATIENCE = 600  # long, because a busy machine must not fail a test
TOKEN = "a-test-token"


def eventually(what, holds):
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.25)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def answers(url):
    try:
        return httpx.get(url).is_success
    except httpx.TransportError:
        return False


class Daemon:
    """A program and its children, which can be killed and started again."""

    def __init__(self, command, log, env=None):
        self.command, self.log, self.env = command, log, env
        self.start()

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, env=self.env, stdout=log, stderr=log, start_new_session=True)

    def await_answer(self, url):
        eventually(url, lambda: self.process.poll() is not None or answers(url))
        assert self.process.poll() is None, self.log.read_text()

    def kill(self):
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


class Ferry:
    def __init__(self, binary, folder):
        self.binary, self.folder = binary, folder
        self.config = folder / "bqferry.yaml"
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.connection = json.dumps({"conn_type": "bqferry", "host": self.url, "password": TOKEN})
        self.server = None

    def configure(self, text):
        self.config.write_text(f"server: {{auth: {{token: {TOKEN}}}}}\n{text}")

    def call(self, *args):
        done = subprocess.run([self.binary, "--json", *args], cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    def serve(self):
        command = [self.binary, "serve", "--no-schedule", f"--config={self.config}", f"--listen=127.0.0.1:{self.port}"]
        self.server = Daemon(command, self.folder / "serve.log")
        self.server.await_answer(f"{self.url}/ready")

    def close(self):
        if self.server:
            self.server.kill()

    def runs(self, pipeline):
        detail = httpx.get(f"{self.url}/v1/pipelines/{pipeline}", headers={"Authorization": f"Bearer {TOKEN}"})
        return [run for run in detail.json().get("runs", []) if run["state"] == "done"]

    def partition(self, table, day, rows=3):
        """Write a partition that has no _SUCCESS yet, and return the path that this would have."""
        folder = self.folder / "mart" / table / f"dt={day}"
        folder.mkdir(parents=True)
        (folder / "part-0.json").write_text("".join(f'{{"id": {i}}}\n' for i in range(rows)))
        return folder / "_SUCCESS"

    def days(self, table):
        rows = self.call("query", f"SELECT dt, count(*) AS n FROM mart.{table} GROUP BY dt")
        return {row["dt"]: int(row["n"]) for row in rows}
