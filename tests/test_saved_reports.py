"""`explain` and `diff` open what `--json` printed. Files in saved/ are never rewritten."""

import gzip
import json
import random
from pathlib import Path

import pytest
from iree_tools import compiled
from report_schema import SCHEMA, validate

GOLDEN = Path(__file__).parent / "golden"
SAVED = Path(__file__).parent / "saved"
JOBS = {
    "dump": ["step.hlo", "--memory=2GiB"],
    "dump that fits": ["step.hlo", "--on=h100"],
    "estimate": ["estimate", "page-step.mlir", "--on=v5e:4"],
    "plan": ["plan", "page-step.mlir", "--on=v4:4"],
    "no plan": ["plan", "page-step.mlir", "--on=v4:4", "--memory=1MiB"],
    "model": ["estimate", "llama3-8b", "--on=v4-8", "--seq=512", "--batch=4"],
    "server": ["estimate", "llama3-8b", "--on=h100:1", "--framework=vllm"],
    **{log.stem: [log.name] for log in sorted(GOLDEN.glob("*.log"))},
}
MATMUL = """func.func @main(%a: tensor<512x512xf32>) -> tensor<512x512xf32> {
  %b = stablehlo.dot %a, %a : (tensor<512x512xf32>, tensor<512x512xf32>) -> tensor<512x512xf32>
  return %b : tensor<512x512xf32>
}"""


@pytest.fixture
def answer(hbmfit):
    def run(*args, stdin=None):
        result = hbmfit(*args, stdin=stdin, cwd=GOLDEN)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


def assert_opens_whole(answer, job):
    saved = answer(*job, "--json")
    assert answer("-", "--json", stdin=saved) == saved
    # With --top the JSON is written afresh, so this shows that every key was understood.
    assert json.loads(answer("-", "--json", "--top=99999", stdin=saved)) == json.loads(saved)
    assert answer("-", stdin=saved) == answer(*job)
    return saved


@pytest.mark.parametrize("name", JOBS)
def test_a_saved_report_says_the_same(answer, name):
    saved = assert_opens_whole(answer, JOBS[name])
    assert answer("-", "--html=-", stdin=saved).rstrip().endswith("</html>")


def test_a_saved_iree_module(answer, tmp_path):
    (tmp_path / "m.mlir").write_text(MATMUL)
    job = [compiled(tmp_path / "m.mlir", "stream"), "--memory=1MiB"]
    assert json.loads(assert_opens_whole(answer, job))["iree"]["calls"]


def test_a_saved_run(hbmfit, answer):
    script = f"cat '{GOLDEN / 'tpu-logits.log'}'; exit 1"
    saved = hbmfit("run", "--json", "--", "sh", "-c", script).stderr
    assert json.loads(saved)["failure"] == "compile"
    assert answer("-", "--json", stdin=saved) == saved


def test_every_schema_has_a_saved_report():
    kept = {json.loads(path.read_text())["schema"] for path in SAVED.glob("*.json")}
    assert kept == set(range(1, SCHEMA["properties"]["schema"]["const"] + 1))


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.json")), ids=lambda path: path.name)
def test_a_report_of_an_earlier_release(answer, path):
    report = json.loads(path.read_text())
    assert answer(path, "--json") == path.read_text()
    assert json.loads(answer(path, "--json", "--top=99"))["memory"] == report["memory"]
    for form in ([], ["--markdown"], ["--html=-"]):
        text = " ".join(answer(path, *form).replace("\\", "").split())
        assert report["summary"][:30] in text
        assert report["findings"][0]["cause"] in text


@pytest.fixture
def report(answer):
    return json.loads(answer(*JOBS["dump"], "--json"))


def test_keys_that_are_not_needed_are_kept(answer):
    saved = answer(*JOBS["dump"], "--json", "--by=phase,role", "--top=2")
    saved = saved.replace("{", '{\n  "ticket": 7,', 1)
    assert answer("-", "--json", stdin=saved) == saved
    assert "not listed in the saved report" in answer("-", stdin=saved)


@pytest.mark.parametrize(
    "save",
    [
        lambda report: json.dumps(report, separators=(",", ":")).encode(),
        lambda report: json.dumps(report, sort_keys=True, indent=4).encode(),
        lambda report: json.dumps(report, indent=2).replace("\n", "\r\n").encode("utf-16"),
        lambda report: gzip.compress(json.dumps(report).encode("utf-8-sig")),
        lambda report: f"Out of memory {{x}}\n```json\n{json.dumps(report)}\n```\n".encode(),
    ],
)
def test_as_people_save_it(explain, report, save):
    assert explain(save(report)) == report


def test_a_log_of_json_lines_is_still_a_log(explain):
    lines = [
        json.dumps({"schema": 1, "verdict": "none", "text": line})
        for line in ("start", (GOLDEN / "gpu-undetermined.log").read_text())
    ]
    assert explain("\n".join(lines))["failure"] == "allocation"


@pytest.mark.parametrize("command", [["explain", "-"], ["diff", GOLDEN / "step.hlo", "-"]])
def test_a_newer_schema_is_refused_by_name(hbmfit, report, command):
    for newer in ({**report, "schema": 2}, {"schema": 2, "answer": []}):
        result = hbmfit(*command, stdin=json.dumps(newer))
        assert result.returncode == 2
        assert "standard input: is a report of schema 2" in result.stderr


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"role": "', '"role": "x', "buffers[0].role: expected a name that this release knows"),
        ('"total_bytes": ', '"total_bytes": -', "total_bytes: expected a whole number"),
        ('"gap_bytes": ', '"gap_bytes" ', "is a damaged report: parse error at line 1, column"),
    ],
)
def test_damage_is_named(hbmfit, report, old, new, words):
    before, key, after = json.dumps(report).partition('"buffers"' if "role" in old else '"facts"')
    result = hbmfit("-", stdin=before + key + after.replace(old, new))
    assert result.returncode == 2
    assert words in result.stderr


def places_in(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places_in(value[key])


@pytest.mark.parametrize("name", ["dump", "plan", "tpu-logits"])
def test_no_damage_is_a_crash(hbmfit, answer, name):
    chance = random.Random(name)
    saved = answer(*JOBS[name], "--json")
    for _ in range(40):
        report = json.JSONDecoder().decode(saved)
        parent, key = chance.choice(list(places_in(report)))
        parent[key] = chance.choice([None, 0, 1, -1, 2**63 - 1, 1e300, "", "<x>", [], {}])
        result = hbmfit("-", *chance.choice([[], ["--html=-"]]), stdin=json.dumps(report))
        assert result.returncode in (0, 2), (key, parent[key])


@pytest.mark.parametrize(
    ("table", "key", "value", "words"),
    [
        ("blocks", "row", 10**6, "history.blocks.row[0]: expected a whole number from 0 to"),
        ("blocks", "last", 10**6, "history.blocks.last[0]: expected a whole number from 0 to"),
        ("moments", "live_bytes", None, "history.moments.live_bytes: expected as many items as"),
    ],
)
def test_damage_to_the_history_is_named(hbmfit, report, table, key, value, words):
    report["history"][table][key][:1] = [] if value is None else [value]
    result = hbmfit("-", "--html=-", stdin=json.dumps(report))
    assert result.returncode == 2
    assert words in " ".join(result.stderr.split())


def test_a_short_report_has_no_history(answer, report):
    assert "history" in report
    assert "history" not in json.loads(answer(*JOBS["dump"], "--json", "--top=2"))


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--on=h100"], "--on cannot change"),
        (["step.hlo"], "pass it alone"),
        (["--model=llama3-8b"], "a model cannot change"),
    ],
)
def test_a_saved_report_answers_no_new_question(hbmfit, report, args, words):
    result = hbmfit("-", *args, stdin=json.dumps(report), cwd=GOLDEN)
    assert (result.returncode, words in result.stderr) == (2, True)


@pytest.mark.parametrize(("name", "status"), [("dump that fits", 0), ("dump", 1), ("model", 1)])
def test_check(hbmfit, answer, name, status):
    assert hbmfit("-", "--check", stdin=answer(*JOBS[name], "--json")).returncode == status


def test_redaction_reaches_saved_json(answer, report):
    report["history"]["rows"][0]["buffer"]["source"] = "/home/ada/y.py:3"
    report["history"]["moments"]["instruction"][0] = "/home/ada/z.py:4"
    saved = json.dumps({**report, "notes": ["See /home/ada/x.py"], "owner": "/home/ada"})
    assert "ada" not in answer("-", "--json", "--redact", stdin=saved)


def test_a_report_in_a_folder_is_not_taken_for_its_log(answer, tmp_path):
    (tmp_path / "old.json").write_text(answer("tpu-logits.log", "--json"))
    (tmp_path / "job.log").write_text("step 1\n")
    assert json.loads(answer(tmp_path, "--json"))["failure"] == "none"


def test_diff_of_reports_is_that_of_their_dumps(answer, tmp_path):
    grown = tmp_path / "grown.hlo"
    grown.write_text((GOLDEN / "step.hlo").read_text().replace("[8,2048,", "[12,2048,"))
    (tmp_path / "grown.json").write_text(answer(grown, "--json"))
    expected = json.loads(answer("diff", "step.hlo", grown, "--json"))
    assert expected["change_bytes"] > 0
    for before in ("step.hlo", SAVED / "schema-1-dump.json"):
        found = json.loads(answer("diff", before, tmp_path / "grown.json", "--json"))
        for key in ("change_bytes", "roles", "sources", "warnings"):
            assert found[key] == expected[key]


def test_diff_needs_a_program(hbmfit, answer):
    result = hbmfit("diff", GOLDEN / "step.hlo", "-", stdin=answer("tpu-busy.log", "--json"))
    assert "does not give a program's need" in result.stderr


@pytest.mark.parametrize("change", [{"verdict": "yes"}, {"gap_bytes": -1}, {"undocumented": 1}])
def test_the_schema_check_can_fail(report, change):
    validate(report)
    with pytest.raises(AssertionError, match=r"report\.schema\.json"):
        json.loads(json.dumps({**report, **change}))
