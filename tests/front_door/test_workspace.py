"""`task=workspace` through the real W&B client, against a fake of the service on this machine."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from stepgraph.components.tracking.tracker import METRIC_KEYS
from stepgraph.pipelines.tasks.workspace import BAR_CHARTS

pytest.importorskip("wandb_workspaces")


class Service(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body)
        answer = {"data": {"viewer": {"id": "1", "entity": "lab", "username": "lab", "teams": {"edges": []}}}}
        if "upsertView" in request["query"]:
            self.server.views.append(request["variables"])
            saved = {"data": {"upsertView": {"view": {"id": "1", "name": "nw-saved-v"}, "inserted": True}}}
            answer = {"errors": [{"message": "project not found"}]} if self.server.refuses else saved
        reply = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


@pytest.fixture
def service(logged_out, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        server.views, server.refuses = [], False
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        yield server
        logged_out.teardown()
        server.shutdown()


def test_the_view_is_saved_with_panels_for_the_keys_that_runs_log(command, service):
    status, output, errors = command("task=workspace", "logger.project=voices")
    assert (status, "/lab/voices?nw=saved" in output) == (0, True), errors
    (view,) = service.views
    assert (view["entityName"], view["projectName"]) == ("lab", "voices")
    plotted = {key for keys in BAR_CHARTS.values() for key in keys}
    assert plotted <= set(METRIC_KEYS)
    assert all(f'"{key}"' in view["spec"] for key in (*plotted, "frame_ms", "audio", "runs", "worst_sentences"))
    assert all(key in view["spec"] for key in ("word_error_rate", "kl_divergence", "speaker_similarity"))

    service.refuses = True
    assert "W&B did not save the workspace" in command("task=workspace")[2]


def test_a_user_who_is_logged_out_is_told_to_log_in(command, logged_out):
    status, _, errors = command("task=workspace")
    assert (status, "wandb login" in errors) == (1, True)
