"""Comparing run folders, which are written by hand here so that their figures are known."""

import base64
import csv
import html
import io
import json
import re
import shlex
import shutil
import subprocess
import sys
import wave

import numpy as np
import pytest

from stepgraph.components.tracking.run_folder import RunFolder, encode_array
from stepgraph.components.tracking.utterances import Utterance, encode_utterances
from tests.support import ROOT, encoded

USUAL = {"pipeline": "talker", "checkpoint": "model", "weights": "checkpoint", "weights_id": "a", "input_id": "a"}
USUAL |= {"device_name": "H100", "dtype": "bfloat16", "graph": "eager", "cache": "static", "kernels": "triton"}


@pytest.fixture
def save(tmp_path):
    def save(name, ms, *, spread=0.0, parts_at=None, frames=9, seconds=0.1, quality=None, said=(), **record):
        codes = np.zeros((frames, 4), np.int64)
        codes[frames if parts_at is None else parts_at :, 3] = 1
        files = {"codes.npy": encode_array(codes), "audio.wav": encoded(np.zeros(int(8000 * seconds)), 8000)}
        metrics = {"ms_per_frame": ms, "first_audio_ms": 3 * ms, "peak_memory_mb": None}
        metrics |= {f"ms_per_frame_p{share}": ms * share / 50 for share in (50, 95, 99)}
        for key, (low, value, high) in (quality or {}).items():
            metrics |= {f"{key}_low": low, key: value, f"{key}_high": high}
        if said:
            files["utterances.json"], record["task"] = encode_utterances(said), "evaluate"
        figures = {"metrics": metrics, "repeats": [ms - spread, ms, ms + spread], "name": name, "sweep": "one"}
        RunFolder(tmp_path / "runs" / str(len(list(tmp_path.glob("runs/*"))))).save(files, USUAL | figures | record)

    return save


@pytest.fixture
def report(command, tmp_path):
    def report(*arguments):
        status, output, errors = command("task=report", "task.runs=runs", "hydra.run.dir=report", *arguments)
        assert status == 0, errors
        table = csv.DictReader(io.StringIO((tmp_path / "report" / "results.csv").read_text(encoding="utf-8")))
        return {row["run"]: row for row in table}, output, (tmp_path / "report" / "report.html").read_text("utf-8")

    return report


def column(table, key):
    return {name: row[key] for name, row in table.items()}


def test_an_int8_cache_is_never_the_baseline_and_does_not_win_unjudged(save, report):
    save("int8", 5, parts_at=2, settings={"cache.dtype": "int8"})
    exact = {"kl_divergence": (0.0, 0.0, 0.0)}
    save("auto", 10, graph="whole_step", settings={"cache.dtype": "auto"}, quality=exact)
    table, _, _ = report()
    assert column(table, "tokens") == {"int8": "part at frame 2 (other cache.dtype)", "auto": "baseline"}
    assert column(table, "notes") == {"int8": "quality unknown", "auto": "winner"}


def test_the_fastest_wins_and_differences_within_the_noise_are_marked(save, report):
    save("slow", 10)
    overrides = ["task=benchmark", "graph=per_layer", "graph.resident_gb=2", "model.checkpoint=my model", "seed=4"]
    save("best", 2, graph="per_layer", overrides=overrides)
    save("close", 2.03)
    save("unsteady", 2.5, spread=0.7)
    save("steady", 2.2, spread=0.01)
    table, output, _ = report()
    notes = {"best": "winner", "close": "within noise", "steady": "", "unsteady": "within noise", "slow": ""}
    assert list(column(table, "notes").items()) == list(notes.items())
    assert float(table["best"]["speedup"]) == 5
    winner = shlex.split(output.partition("winner: ")[2].splitlines()[0])
    assert winner == ["graph=per_layer", "cache=static", "kernels=triton", *overrides[2:4]]


def test_the_fastest_run_that_is_as_good_as_the_best_wins_and_a_faster_one_shows_its_cost(save, report):
    save("window", 1, cache="windowed", quality={"word_error_rate": (0.4, 0.5, 0.6)})
    save("other voice", 1.5, quality={"word_error_rate": (0, 0.02, 0.04), "speaker_similarity": (0.4, 0.5, 0.6)})
    save("int8", 2, quantize="int8", quality={"word_error_rate": (0.045, 0.06, 0.08), "speaker_similarity": (0.9,) * 3})
    save("exact", 4, dtype="float32", quality={"word_error_rate": (0, 0.02, 0.04), "speaker_similarity": (0.91,) * 3})
    save("hot", 5, quality={"word_error_rate": (0.055, 0.1, 0.2)})
    table, output, _ = report()
    faster = dict.fromkeys(["window", "other voice"], "faster but worse")
    assert column(table, "notes") == faster | {"int8": "winner", "exact": "", "hot": "worse"}
    assert (table["exact"]["tokens"], table["hot"]["on_pareto_front"]) == ("baseline", "False")
    assert "2.00x the speed of the next that is as good (exact)" in output
    assert "The best has 2.0%, but these prompts are too few" in output
    assert "window is 2.00x as fast, but has 50.0% of its words wrong, against 2.0%" in output


def test_a_run_that_errs_more_on_every_prompt_is_worse_even_if_the_intervals_overlap(save, report):
    for name, ms, more in [("sloppy", 1, 1), ("careful", 2, 0)]:
        said = [Utterance("Hi.", errors=errors + more, words=10) for errors in (0, 0, 1, 6)]
        save(name, ms, said=said, quality={"word_error_rate": (more / 10, 0.175 + more / 10, 0.45 + more / 10)})
    assert column(report()[0], "notes") == {"sloppy": "faster but worse", "careful": "winner"}


@pytest.mark.parametrize(("tolerance", "winner"), [(0.01, "exact"), (0.5, "window")])
def test_divergence_decides_where_no_words_were_scored_and_an_unmeasured_window_cannot_win(
    save, report, tolerance, winner
):
    settings = {"task.tolerance": tolerance}
    save("unmeasured", 1, cache="windowed")
    save("window", 2, cache="windowed", settings=settings, quality={"kl_divergence": (0, 0.2, 0.4)})
    save("exact", 3, settings=settings, quality={"kl_divergence": (0, 0, 0)})
    table, *_ = report()
    assert (table[winner]["notes"], table["unmeasured"]["notes"]) == ("winner", "quality unknown")
    assert table["exact"]["kl_divergence"] == "0"


@pytest.mark.parametrize(("weights", "winner"), [("checkpoint", "window"), ("random", "bfloat16")])
def test_on_random_weights_a_lossy_strategy_gets_no_tolerance(save, report, weights, winner):
    save("window", 1, weights=weights, cache="windowed", quality={"kl_divergence": (3e-4, 4e-4, 5e-4)})
    save("bfloat16", 2, weights=weights, quality={"kl_divergence": (1e-4, 1e-4, 1e-4)})
    save("float32", 3, weights=weights, dtype="float32", quality={"kl_divergence": (0, 0, 0)})
    assert report()[0][winner]["notes"] == "winner"


@pytest.mark.parametrize("width", [390, 1280])
def test_in_a_browser_each_run_shows_what_decided_its_race_and_nothing_runs_off_the_edge(save, report, tmp_path, width):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser is None:
        pytest.skip("needs Chromium or Chrome on the PATH")
    from playwright.sync_api import sync_playwright

    for rows, ms, rate in [(1, 20, 0.02), (8, 96, 0.03), (16, 100, 0.6)]:
        said = [Utterance("Mind the step. " * 9, seconds=1, transcript="x" * 90, errors=round(rate * 100), words=100)]
        name = f"batch.rows={rows} model.checkpoint={'/a_long_path' * 6}"
        save(name, ms, rows=rows, seconds=2, said=said, quality={"word_error_rate": (rate / 2, rate, 1.5 * rate)})
    RunFolder(tmp_path / "runs" / "failed").save_failure({"error": f"It failed in {'/deep' * 60}. " * 3, "name": "no"})
    report()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser).new_page(viewport={"width": width, "height": 900})
        page.goto((tmp_path / "report" / "report.html").as_uri())

        def boxes(selector):
            return [element.bounding_box() for element in page.locator(selector).all()]

        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert all(0 <= box["x"] <= width - box["width"] for box in boxes("audio, .figure, .error, svg text, code"))
        assert [box["width"] >= 290 for box in boxes("audio")] == [True] * 6
        assert (len(boxes("svg .point")), len(boxes("svg .front")), len(boxes(".take"))) == (3, 2, 3)
        assert "12.00 ms a frame for each row" in page.locator(".ship").inner_text()
        bars = [box["width"] for box in boxes(".figure:first-child i")]
        assert bars == sorted(bars)
        assert all(box["height"] < 300 for box in boxes(".run:has(audio)"))  # a name and its figures share a screen


def test_another_card_weights_or_input_is_marked_and_races_apart(save, report):
    save("base", 10)
    save("card", 1, device_name="H200")
    save("card too", 1.5, device_name="H200")
    save("weights", 2, weights_id="b")
    save("input", 3, input_id="b")
    save("moved", 9, checkpoint="the same weights elsewhere")
    save("batch", 16, rows=2)
    table, output, _ = report()
    notes = {"card": "winner, other card", "card too": "other card", "weights": "other weights", "input": "other input"}
    assert column(table, "notes") == notes | {"batch": "winner", "moved": "", "base": ""}
    assert output.index("winner for model on H100") < output.index("winner for model on H200")


def test_tokens_part_for_a_reason_but_never_across_policies(save, report):
    save("base", 10)
    save("graph", 5, graph="whole_step")
    save("flash", 4, cache="flash", parts_at=3)
    save("flash graph", 3, cache="flash", graph="per_stage", parts_at=3)
    save("broken", 1, cache="flash", graph="per_layer", parts_at=2)
    save("window", 6, cache="windowed", settings={"cache.window": 12}, prompt_positions=8, parts_at=5)
    save("seed", 7, seed=1, parts_at=0)
    save("short", 8, kernels="torch", frames=7)
    table, *_ = report()
    assert column(table, "tokens") == {
        **{"base": "baseline", "graph": "same", "seed": "part at frame 0 (other seed)"},
        **dict.fromkeys(["flash", "flash graph"], "part at frame 3 (rounding)"),
        **{"broken": "part at frame 2 (rounding)", "short": "part at frame 7 (rounding)"},
        "window": "part at frame 5 (past the window)",
    }
    marked = {name: notes for name, notes in column(table, "notes").items() if notes}
    assert marked == {"broken": "TOKENS DIFFER ACROSS POLICIES", "flash graph": "winner"}
    assert column(report("task.baseline=runs/2")[0], "tokens")["flash graph"] == "same"


def test_runs_of_different_sweeps_are_named_by_what_differs(save, report, tmp_path):
    save("x", 3, overrides=["task=benchmark", "seed=1"])
    save("x", 2, sweep=None, cache="flash", overrides=["task=benchmark", "cache=flash", "seed=1"])
    save("x", 1, sweep="two", cache="flash", overrides=["task=benchmark", "cache=flash", "seed=1"])
    for runs in ("runs/0,runs/1,runs/2", "[runs/0,runs]", "runs/*"):
        assert list(report(f"task.runs={runs}")[0]) == ["cache=flash (runs/2)", "cache=flash (runs/1)", "cache=static"]


def test_the_page_is_self_contained_and_names_stay_text(save, report):
    name = '=HYPERLINK("x"),<script>alert(1)</script> {{ 7 * 7 }} 你好'
    save(name, 1, seconds=40, notices=["<b>fell back</b>"])
    table, _, page = report()
    assert list(table) == [f"'{name}"]
    assert ("<script" in page, "<b>" in page, name in html.unescape(page)) == (False, False, True)
    _, sound = addresses = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert all(address.startswith("data:") for address in addresses)
    with wave.open(io.BytesIO(base64.b64decode(sound.partition(",")[2]))) as excerpt:
        assert excerpt.getnframes() == 30 * 8000


def test_damaged_bare_and_newer_runs_are_listed_and_stop_nothing(save, report, tmp_path):
    for _ in range(6):
        save("run", 1)
    runs = tmp_path / "runs"
    (runs / "0" / "result.json").write_text('{"format_version": 1, "met')
    (runs / "1" / "result.json").write_text('{"format_version": 2}')
    (runs / "2" / "result.json").write_text('{"format_version": 1, "metrics": "fast"}')
    (runs / "3" / "result.json").write_bytes(json.dumps({"format_version": 1, "metrics": {}}).encode("utf-16"))
    (runs / "4" / "codes.npy").write_bytes(b"")
    (runs / "4" / "audio.wav").write_bytes(b"RIFF")
    table, _, page = report()
    assert sorted(column(table, "status").values()) == ["failed"] * 3 + ["finished"] * 3
    assert "upgrade stepgraph" in page


def test_a_report_needs_no_torch(save, tmp_path):
    save("run", 1)
    script = "import sys, run; run.main(); sys.exit('torch' in sys.modules)"
    arguments = ["task=report", f"task.runs={tmp_path / 'runs'}", f"hydra.run.dir={tmp_path / 'report'}"]
    assert subprocess.run([sys.executable, "-c", script, *arguments], cwd=ROOT, capture_output=True).returncode == 0


def test_a_run_is_named_by_all_its_own_settings_and_the_shared_ones_are_stated_once(save, report):
    shared = ["model=small_voice", "logger=none"]
    save("cache=static", 10, overrides=[*shared, "cache=static"])
    save("cache=windowed", 9, cache="windowed", overrides=[*shared, "cache=windowed", "cache.window=8"])
    table, output, page = report()
    assert list(table) == ["cache=windowed cache.window=8", "cache=static"]
    assert "\nevery run has: model=small_voice\n" in output
    assert "in place of the defaults: <strong>model=small_voice</strong>" in page


def test_no_setting_is_shared_with_a_run_of_the_defaults(save, report):
    save(None, 10, sweep=None)
    save(None, 9, sweep=None, overrides=["sampler=greedy"])
    assert "every run has" not in report()[1]


@pytest.mark.parametrize(("divergence", "width"), [(2e-6, 0.02), (0.2, 100)])
def test_a_divergence_fills_its_bar_only_if_it_is_a_real_loss(save, report, divergence, width):
    save("exact", 10, quality={"kl_divergence": (0, 0, 0)})
    save("other", 5, graph="whole_step", quality={"kl_divergence": (divergence,) * 3})
    widths = re.findall(r'KL divergence</small>[\d.]+<i style="width: ([\d.]+)%', report()[2])
    assert list(map(float, widths)) == [width, 0]


def test_every_worse_run_has_a_verdict_and_a_sentence_to_listen_to(save, report):
    def said(errors):
        return [Utterance("The boat left.", "en", transcript="the", errors=errors, words=10, seconds=0.1)] * 4

    save("good", 10, said=said(0), quality={"word_error_rate": (0, 0, 0)})
    for errors in range(3, 8):
        save(f"bad{errors}", 10 + errors, said=said(errors), quality={"word_error_rate": (errors / 10,) * 3})
    _, output, page = report()
    for errors in range(3, 8):
        assert f"bad{errors} is no faster, and has {errors}0.0% of its words wrong, against 0.0%." in output
        assert f"bad{errors}: {errors} wrong of 10" in page


def test_the_page_says_how_to_use_the_winner(save, report, tmp_path):
    save("only", 10)
    page = report(f"task.runs={tmp_path / 'runs'}")[2]
    assert "add these settings to your stepgraph command" in page
    assert "The file winner.yaml, beside this page" in page
    assert "<code>stepgraph experiment=winner.yaml</code>" in page
    assert str(tmp_path) not in page  # it may be mailed, and its folder may move


@pytest.mark.parametrize("loss", [{"cache": "windowed", "settings": {"cache.window": 32}}, {"quantize": "int8"}])
@pytest.mark.parametrize(
    ("ms", "repeats", "winner"), [(9.9, 3, "exact"), (9.1, 3, "lossy"), (9.1, 1, "exact"), (7.5, 1, "lossy")]
)
def test_a_lossy_run_wins_only_if_it_is_surely_faster(save, report, loss, ms, repeats, winner):
    quality = {"word_error_rate": (0.0, 0.0, 0.0)}
    save("exact", 10, quality=quality, repeats=[10] * repeats)
    save("lossy", ms, quality=quality, repeats=[ms] * repeats, **loss)
    table, output, _ = report()
    assert table[winner]["notes"] == "winner"
    assert ("but that may be only noise" in output) == (winner == "exact")
    assert ("sweep your longest text" in output) == (winner == "lossy" and "cache" in loss)


def test_a_cpus_winner_keeps_only_the_kernels_that_the_user_named(save, report):
    save("named", 10, device_name="CPU", kernels="torch", overrides=["kernels=torch"])
    assert "\nwinner: cache=static kernels=torch\n" in report()[1]


def test_a_sweep_on_a_cpu_recommends_no_graph_policy(save, report, tmp_path):
    on_cpu = {"device_name": "CPU", "kernels": "numba"}
    save("eager", 5, **on_cpu)
    save("layers", 6, graph="per_layer", overrides=["graph.resident_gb=0"], **on_cpu)
    save("whole", 10, graph="whole_step", **on_cpu)
    save("flash", 8, graph="per_stage", cache="flash", **on_cpu)
    table, output, _ = report()
    assert list(column(table, "notes").values()) == ["policy not judged", "policy not judged", "winner", ""]
    assert "\nwinner: cache=flash\n" in output
    assert "1.25x the speed of the next (whole)." in output
    assert "graph" not in (tmp_path / "report" / "winner.yaml").read_text()
    assert table["flash"]["overrides"].startswith("graph=per_stage")


@pytest.mark.parametrize(("spread", "warns"), [(0.5, False), (4, True)])
def test_repeats_that_differ_widely_get_a_warning(save, report, spread, warns):
    save("steady", 8, spread=0.1)
    save("busy", 12, spread=spread, cache="flash")
    _, output, page = report()
    assert ["The repeats of busy differ by over 25%" in text for text in (output, page)] == [warns, warns]
