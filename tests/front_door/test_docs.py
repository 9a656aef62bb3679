import re

import soundfile

from stepgraph import StaticCache
from tests.support import ROOT, TINY


def test_the_python_example_runs(tmp_path, monkeypatch, capsys):
    (example,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(encoding="utf-8"), re.DOTALL
    )
    example = example.replace('"Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice"', f"{str(TINY)!r}, device='cpu', cache=short")
    monkeypatch.chdir(tmp_path)
    exec(example, {"short": StaticCache(capacity=48)})
    assert soundfile.info("train.wav").duration > 0
    assert capsys.readouterr().out.startswith("1920 samples")
