"""A reader who follows a page of the manual: they save its files, and type its commands one after another."""

import re
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path

from tests.serving import process
from tests.support import ROOT

DOCS = ROOT / "docs"
ADDRESS = "http://127.0.0.1:8000"
SAVED_FILE = re.compile(r"[Ss]ave this as `(.+?)`:\n\n```\w+\n(.*?)```", re.DOTALL)
COMMANDS = re.compile(r"```bash\n(.*?)```", re.DOTALL)
SETTING_UP = {"pip", "python3", "."}  # the tests' own environment is set up already


class Reader:
    """Follows one page in the current folder.

    `extra` overrides are added to each `stepgraph` command, and each of the `swaps` replaces a text of the page.
    """

    def __init__(self, page, command, extra, swaps=None):
        self.text = (DOCS / page).read_text(encoding="utf-8")
        for old, new in (swaps or {}).items():
            assert old in self.text, f"{page} no longer has {old!r}"
            self.text = self.text.replace(old, new)
        self.command = command
        self.extra = extra
        self.server = ExitStack()
        self.address = ADDRESS
        self.lines = [line for block in COMMANDS.findall(self.text) for line in block.splitlines()]
        self.lines = [line for line in self.lines if line.split()[0] not in SETTING_UP]
        for name, content in SAVED_FILE.findall(self.text):
            Path(name).write_text(content, encoding="utf-8")

    def __enter__(self):
        return self

    def __exit__(self, error_type, *_):
        self.server.close()
        assert error_type or not self.lines, f"the test did not follow the page to its end: {self.lines}"

    def skip(self, part):
        """Pass over the next command, which must have `part` in it."""
        assert part in self.lines.pop(0)

    def run(self, part, *extra):
        """Type the next command, which must have `part` in it and succeed. Return all that it printed."""
        line = self.lines.pop(0)
        assert part in line
        program, *arguments = shlex.split(line.replace(ADDRESS, self.address))
        if program == "curl":
            curl = ["curl", "--silent", "--fail-with-body", "--noproxy", "*", *arguments]
            answer = subprocess.run(curl, capture_output=True, text=True)
            assert answer.returncode == 0, answer.stdout
            return answer.stdout
        assert program == "stepgraph"
        if "task=serve" in arguments:
            return self._serve([*arguments, *extra])
        if {"task=load", "task=report"}.isdisjoint(arguments):
            arguments += self.extra
        status, output, errors = self.command(*arguments, *extra)
        assert status == 0, errors
        return output + errors

    def _serve(self, arguments):
        self.server.close()
        arguments.remove("task=serve")
        _, http = self.server.enter_context(process(Path.cwd(), *arguments, *self.extra, "serve.log_requests=false"))
        self.address = str(http.base_url).rstrip("/")
        return self.address
