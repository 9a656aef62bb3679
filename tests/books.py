"""Small books, and what the tests of long jobs share."""

import io
import json
import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np

from stepgraph import Qwen3TTS
from stepgraph.components.text.documents import read_document
from tests.support import ROOT, TINY, wait_until

TINY_TALKER = [f"model.checkpoint={TINY}", "device=cpu", "logger=none", "cache.capacity=512", "graph=eager"]
ENDS_SOON = [*TINY_TALKER, "sampler._target_=tests.support.EndsSoon"]
SMALL_VOICE = ["model=small_voice", "device=cpu", "logger=none", "codec.chunk_frames=16", "graph=eager"]
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}

PACKAGE = """<?xml version="1.0"?>
<package xmlns="http://www.idpf.org/2007/opf" version="3.0">
<metadata xmlns:dc="http://purl.org/dc/elements/1.1/">
<dc:title>Tides &amp; Times</dc:title><dc:creator>Zoë Marsh</dc:creator>{}</metadata>
<manifest>{}</manifest><spine>{}</spine></package>"""
CONTAINER = """<container xmlns="urn:oasis:names:tc:opendocument:xmlns:container">
<rootfiles><rootfile full-path="OPS/book.opf"/></rootfiles></container>"""
PAGE = '<?xml version="1.0"?><html xmlns="http://www.w3.org/1999/xhtml"><head><title/></head><body>{}</body></html>'


class DiesOnce(Qwen3TTS):
    """In a Ray actor, at one row."""

    def load(self, reader):
        Path(f"actor-{os.getpid()}").touch()
        self.is_loaded = True
        return super().load(reader)

    def check(self, request):
        if request.text == "Boat 13." and hasattr(self, "is_loaded") and not Path("died").exists():
            Path("died").touch()
            os.kill(os.getpid(), signal.SIGKILL)


def picture():
    import av

    encoder = av.CodecContext.create("png", "w")
    encoder.width, encoder.height, encoder.pix_fmt = 16, 16, "rgb24"
    return bytes(encoder.encode(av.VideoFrame.from_ndarray(np.full((16, 16, 3), 99, np.uint8)))[0])


def epub(pages, contents=(), version=3, extra=()):
    """`contents` has links and their titles. The pages are stored in the reverse of their order."""
    files = {f"OPS/text/page {n}.xhtml": PAGE.format(body) for n, body in reversed(list(enumerate(pages)))}
    items = [f'id="p{n}" href="text/page%20{n}.xhtml" media-type="application/xhtml+xml"' for n in range(len(pages))]
    cover, spine = 'id="art" href="art.png" media-type="image/png"', [f"p{n}" for n in range(len(pages))]
    if version == 3:
        links = "".join(f'<li><a href="text/{link}">{title}</a></li>' for link, title in contents)
        files["OPS/nav.xhtml"] = PAGE.format(f'<h1>Contents</h1><nav epub:type="toc"><ol>{links}</ol></nav>')
        items += [
            f'{cover} properties="cover-image"',
            'id="nav" href="nav.xhtml" media-type="text/html" properties="nav"',
        ]
        spine.insert(0, "nav")
    else:
        point = '<navPoint><navLabel><text>{1}</text></navLabel><content src="text/{0}"/></navPoint>'
        points = "".join(point.format(*entry) for entry in contents)
        files["OPS/toc.ncx"] = f'<ncx xmlns="http://www.daisy.org/z3986/2005/ncx/"><navMap>{points}</navMap></ncx>'
        items += [cover, 'id="ncx" href="toc.ncx" media-type="application/x-dtbncx+xml"']
    files["OPS/book.opf"] = PACKAGE.format(
        '<meta name="cover" content="art"/>' * (version == 2),
        "".join(f"<item {item}/>" for item in items),
        "".join(f'<itemref idref="{name}"/>' for name in spine),
    )
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in {
            "META-INF/container.xml": CONTAINER,
            "OPS/art.png": picture(),
            **files,
            **dict(extra),
        }.items():
            archive.writestr(name, content)
    return file.getvalue()


def read(folder, name, content):
    """Saves a document, and returns its prose."""
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_document("key", str(folder / name))


def killed(arguments, folder, is_midway):
    """Run the command in a process of its own, and `kill -9` that."""
    with subprocess.Popen([sys.executable, ROOT / "run.py", *arguments], cwd=folder, env=ENVIRONMENT) as process:
        try:
            wait_until(lambda: is_midway() or process.poll() is not None, 240)
            assert process.poll() is None, "it ended by itself"
        finally:
            process.kill()


def pretend_to_hear(monkeypatch, transcript):
    """Any `task.asr` becomes a Whisper that hears `transcript()` in each clip. Returns the list of those clips."""
    clips = []

    class Pretender:
        clips_at_once = 1
        can_time_words = False

        def __init__(self, *_):
            self.spellings = {}

        def code_of(self, language):
            return "en"

        def transcribe(self, batch, languages):
            clips.extend(batch)
            return [transcript() for _ in batch]

    monkeypatch.setattr("stepgraph.pipelines.speech.proofreader.Whisper", Pretender)
    monkeypatch.setattr("stepgraph.pipelines.tasks.offline.standards.find_whisper", lambda *_: Path())
    return clips


def result_in(folder):
    return json.loads((folder / "result.json").read_text())


def lines_of(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]
