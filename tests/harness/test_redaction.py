import json
from dataclasses import dataclass

import pytest

import pt2bench
from pt2bench.cases import expand
from pt2bench.processes.handles import Failure, accepted
from pt2bench.protocol import Failed
from pt2bench.redaction import redacted, scrubbed
from pt2bench.results.store import read_runs
from pt2bench.verdicts.history import series_of
from support import bench_here, make_row, store_run

# From parts, so that no scanner takes them for real.
WORD = "hunter" + "2x9"
TAIL = "a1B2c3D4" * 4
URL = f"https://ann:{WORD}" + "@example.org/data"


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        (f"cannot reach {URL}.", "cannot reach https://***@example.org/data."),
        (f"db://ann:p@{WORD}" + "@host:5/x", "db://***@host:5/x"),
        (f"s3://ann:a/{WORD}" + "@bucket/x", "s3://***@bucket/x"),
        (f"https://{WORD}" + "@example.org/r.git", "https://***@example.org/r.git"),
        (f"https://h/x?n=1&sig={WORD}&key={WORD}", "https://h/x?n=1&sig=***&key=***"),
        (f"https://h/x?X-Amz-Signature={WORD}#a", "https://h/x?X-Amz-Signature=***#a"),
        (f"https://h/x?next=https://g/y?key={WORD}", "https://h/x?next=https://g/y?key=***"),
        (f"401 for Bearer {WORD} today", "401 for Bearer *** today"),
        ("Authorization: Basic " + "YW5uOnB3==", "Authorization: Basic ***"),
        ("{'Authorization': 'Bearer " + "letters'}", "{'Authorization': '***'}"),
        *[(f"bad {lead}{TAIL}!", "bad ***!") for lead in ("hf_", "ghp_", "sk-", "github_pat_")],
        ("id AKIA" + "ABCD1234" * 2, "id ***"),
        (f"eyJ{TAIL}.{TAIL}.{TAIL} expired", "*** expired"),
        ("-----BEGIN RSA PRIVATE" + f" KEY-----\n{TAIL}\n{TAIL}", "***"),
        (f"f(a=1, api_key={WORD}, b=2)", "f(a=1, api_key=***, b=2)"),
        (f"HF_TOKEN={WORD} password: letters", "HF_TOKEN=*** password: ***"),
        (f'{{"clientSecret": "{WORD} too", "n": 1}}', '{"clientSecret": "***", "n": 1}'),
        (f"get --token {WORD} x", "get --token *** x"),
        (f"['get', '--password', '{WORD}']", "['get', '--password', '***']"),
        (f"no such key token={WORD}", "no such key token=***"),
        ("no access to /home/ann", "no access to ***"),
        ("'/Users/ann/' is a folder", "'***' is a folder"),
        ("at file:///home/ann/data/x.csv", "at x.csv"),
        ("at file:///srv/ann/x.csv", "at x.csv"),
        ("g++ -I/home/ann/include ../home/ann", "g++ -I/home/***/include ../home/***"),
        ("~ann/x.csv or ~bob", "~***/x.csv or ~***"),
    ],
)
def test_secrets_and_names_are_masked_once_and_for_all(text, kept):
    assert scrubbed(text) == kept
    assert scrubbed(kept) == kept


@pytest.mark.parametrize(
    "text",
    [
        "tokens=128 max_tokens=64 token=50256 eos_token=end ms_per_token=0.5 tokenizer=gpt2",
        "sorted(d, key=len), {'key': 'value'}, cache_key=abc123, KeyError: 'key'",
        "torch.nn.Linear hf_hub_download task-specific-compiled-kernel use_auth_token=True",
        "Basic indexing needs a Bearer token; unexpected token: else; the password is wrong",
        "x[~mask] & ~done, ~5 ms, `~torch.Tensor`, L['token'] == 3, token == other",
        "https://example.org:8080/home/a@b?page=2&tokens=3",
    ],
)
def test_ordinary_text_survives(text):
    assert scrubbed(text) == text


def test_the_environment_says_what_else_is_secret(monkeypatch):
    variables = {"MY_SERVICE_KEY": f"{WORD}/+", "DB_PASSWORD": "reason", "HOME": "/nfs/ann"}
    variables |= {"SORT_KEY": "latency", "TOKENIZERS_PARALLELISM": "parallel", "A_TOKEN": "1"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    text = f"{WORD}/+ {WORD}%2F%2B reason /nfs/ann latency parallel 1"
    assert make_row(reason=text).redacted().reason == "*** *** *** *** latency parallel 1"


def test_data_is_masked_by_its_keys_and_loses_no_entry():
    extra = {"api_key": ["a"], "password": 1234, "max_tokens": 9, "key": "k", URL: 1}
    extra[URL.replace(WORD, "other")] = 2
    assert scrubbed(extra) == {
        "api_key": ["***"],
        "password": "***",
        "max_tokens": 9,
        "key": "k",
        "https://***@example.org/data": 1,
        "https://***@example.org/data (2)": 2,
    }


@pytest.mark.parametrize(
    "piece", ["a", "/a", "/a ", "://a:", "?a", "-eyJ", "token", "token: ", "key='", "~a", "a-"]
)
def test_long_text_is_no_obstacle(piece):
    """A pattern that took quadratic time would never finish this."""
    assert redacted(piece * 100_000 + f"\n{URL}").endswith("\nhttps://***@example.org/data")
    assert WORD not in scrubbed(piece * 100_000 + f"\n{URL}")


@pytest.mark.parametrize(("status", "raised"), [("error", Failure), ("input", pt2bench.InputError)])
def test_a_workers_failure_is_redacted_as_it_enters_the_driver(status, raised):
    with pytest.raises(raised) as caught:
        accepted(Failed(status, f"{URL} hf_{TAIL} /home/ann"))
    reason = getattr(caught.value, "reason", str(caught.value))
    assert reason == str(caught.value) and reason.startswith("https://***@example.org/data *** ")
    assert "ann" not in reason


@dataclass(frozen=True)
class Case:
    url: str = ""
    api_key: str = ""
    data: str | None = pt2bench.param(None, file=True)


def test_a_case_is_named_without_its_secrets_and_runs_with_them():
    flags = {"url": URL, "api_key": f"two {WORD}", "data": URL.removesuffix("/data")}
    (named,) = expand(pt2bench.Scenario("s", Case), "smoke", flags)
    assert named.name == "url=https://***@example.org/data api_key=*** ***@example.org"
    assert WORD not in json.dumps(named.params) and named.case == Case(**flags)


@pytest.mark.parametrize(
    "flags", [{"api_key": "a,b"}, {"url": [URL, URL.replace(WORD, "x")]}, {"url": "/a/x,/b/x"}]
)
def test_cases_that_differ_only_in_what_is_not_stored_are_refused(flags):
    with pytest.raises(pt2bench.InputError, match="the same name") as caught:
        expand(pt2bench.Scenario("s", Case), "smoke", flags)
    assert WORD not in str(caught.value)


def test_a_run_of_an_earlier_release_is_redacted_as_it_is_read(tmp_path):
    results, out = tmp_path / "results", tmp_path / "out"
    urls = (URL, URL.replace(WORD, WORD + "2"))
    rows = [make_row(case=f"url={url}", params={"url": url}, reason=url) for url in urls]
    old = store_run(results, rows, request={"flags": {"url": list(urls)}})
    store_run(results, [rows[0].redacted()], day=1, sources={})
    assert [len(series.rows) for series in series_of(read_runs(results))] == [2, 1]

    bench_here("report", old.id, "--results", results, "-o", out / "report.html")
    exports = ("--asv", out / "asv", "--pyperf", out / "samples.json")
    bench_here("export", old.id, "--results", results, *exports)
    published = bench_here("show", old.id, "--results", results).stdout
    published += "".join(file.read_text() for file in [*out.rglob("*.json"), out / "report.html"])
    assert "example.org" in published and WORD not in published
    assert len(json.loads((out / "samples.json").read_text())["benchmarks"]) == 2
    assert WORD in (old.folder / "rows.jsonl").read_text()
