"""What a folder quotes outside its logs: no secret, no output that it leaves out, and a bounded amount."""

import json
import shlex
import shutil
import signal
import time
from pathlib import Path

import pytest

from folders import events_of, record_of, stored
from rankpump import HandshakeError, LogDir, Pump, open_logs, run
from rankpump._logdir.secrets import Secrets
from support import both_engines, command, linux_only, py

STORED = Path(__file__).parent / "stored" / "0.2.0"
SECRET = "s3cr3tXYZ"


def copy_old_folder():
    shutil.copytree(STORED / "restarted", "logs", copy_function=shutil.copyfile)
    # Its command has the word by which `command` tells that rankpump itself has crashed.
    record_of().write_text(record_of().read_text().replace('printf \\"Traceback', 'printf \\"'))


def all_but_logs():
    """All that the folder holds or shows, apart from the ranks' own output."""
    files = [path for path in Path("logs").rglob("*") if path.suffix in (".json", ".jsonl")]
    shown = [command("report", "logs", "--html", "page").stdout, command("report", "logs", "--json").stdout]
    return "".join(
        [*(path.read_text("utf-8") for path in [*files, Path("page")]), *shown, command("logs", "logs").stderr]
    )


@pytest.mark.parametrize(
    "typed",
    [
        "t --hf-token=X --lr 3",
        "t --api-key X --lr 3",
        "t --use_auth_token X",
        "t --password X",
        "t --apiKey X",
        "t -token X",
        "t wandb.api_key=X +db.password=X",
        "t --env HF_TOKEN=X -e PGPASSWORD=X --env=WANDB_KEY=X",
        "t postgres://u:X@db/x --cache=redis://:X@cache",
        "t 'https://host/file?a=1&token=X&sig=X&b=2'",
        """t --config '{"api_key": "X", "lr": 3}'""",
        "curl -H 'Authorization: Bearer X' -H 'X-Api-Key: X' -u me:X",
        "sh -c 'API_KEY=X python t.py'",
        "bash -lc 'export AWS_SECRET_ACCESS_KEY=X; python t.py --token X --secret=X | tee out'",
        "sudo env MYSQL_PWD=X t",
        "t --secrets X --api_keys X",
        "sh -c 't --api-key \\\n   X'",
    ],
)
def test_a_secret_in_a_command_is_masked_and_the_rest_stays(typed):
    words = [word.replace("X-", "\0").replace("X", SECRET).replace("\0", "X-") for word in shlex.split(typed)]
    masked = Secrets().mask_command(words)
    assert [word.replace('"', "") for word in masked] == [
        word.replace(SECRET, "...").replace('"', "") for word in words
    ]
    assert Secrets().mask_command(masked) == masked


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("t --password 'two words'", "t --password ..."),
        ("t '--password=two words'", "t --password=..."),
        ("""sh -c 'TOKEN="two words" t'""", "sh -c 'TOKEN=... t'"),
        ("t postgres://u:p@ss@db", "t postgres://u:...@db"),
        (f"t login hf_{'aB3' * 11}", "t login ..."),
        (f"t --key {'aB3' * 11}", "t --key ..."),
        (f"git clone https://{'aB3' * 11}@host/x", "git clone https://...@host/x"),
        ("t --token -aB3aB3 -v", "t --token ... -v"),
        ("t postgres://u:a/b@db", "t postgres://u:...@db"),
        ("""sh -c "t '--api-key' 'abc'" """, """sh -c "t '--api-key' ..." """),
        ("""python -c "api_key = 'abc'" """, "python -c 'api_key = ...'"),
        ("""python -c "os.environ['HF_TOKEN']='abc'" """, """python -c "os.environ['HF_TOKEN']=..." """),
        (r"""sh -c 't "{\"api_key\": \"abc\"}"' """, r"""sh -c 't "{\"api_key\": ...}"' """),
        ("env ANY=thing t --lr=3", "env ANY=... t --lr=3"),
    ],
)
def test_a_secret_is_masked_whole(typed, shown):
    assert Secrets().mask_command(shlex.split(typed)) == shlex.split(shown)


@pytest.mark.parametrize(
    "typed",
    [
        "t --max-tokens 5 --tokenizer gpt2 --max_new_tokens=512 --tokens-per-batch 4096",
        "t --eos-token '</s>' --pad_token=PAD --bos-token-id 1 --cost-per-token 0.00002",
        "t --sort-key loss --key accuracy --text_key=sentence --keyword x --monkey patch",
        "t --token-file /run/token --password-file=pw.txt --secret-name db --author me",
        "t --use-auth-token --lr 3 --no-auth data --pass 2 --use_auth_token True",
        "t http://host:8080/a@b ssh://git@host/x user@host:path --master host:29500",
        "docker run -u 1000:1000 t",
        "sh -c 'PWD=/tmp TOKENIZERS_PARALLELISM=false python -u t.py --token $HF_TOKEN'",
    ],
)
def test_a_harmless_command_stays_as_it_is(typed):
    assert Secrets().mask_command(shlex.split(typed)) == shlex.split(typed)


@pytest.mark.parametrize(
    "piece", ["a", "a=", "-a ", "://a:", "a:", '"', "token='", "token=", "key=", "hf_", "A", "-u a"]
)
def test_a_huge_word_is_masked_quickly(piece):
    began = time.process_time()
    Secrets().mask_command(["sh", "-c", piece * (100_000 // len(piece))])
    assert time.process_time() - began < 2


@pytest.mark.parametrize("flags", [[], ["--env", f"HF_TOKEN={SECRET}"]])
def test_a_secret_variable_is_masked_where_an_error_quotes_it(flags, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "another" if flags else SECRET)
    command("run", "--log-dir", "logs", *flags, *py("raise ValueError('401 for ' + os.environ['HF_TOKEN'])"))
    assert SECRET not in all_but_logs()
    assert stored()["ranks"][0]["error"].endswith("401 for ...")


@both_engines
def test_a_secret_is_nowhere_but_in_the_ranks_own_output():
    program = py("raise ValueError(sys.argv)")
    command("run", "--log-dir", "logs", "--max-restarts", 1, *program, "--api-key", SECRET, "--max-tokens", 5)
    assert SECRET in Path("logs/rank-0.stderr.log").read_text()
    assert SECRET not in all_but_logs()
    assert stored()["ranks"][0]["error"].endswith("'--api-key', '...', '--max-tokens', '5']")
    assert events_of()[1]["command"][-4:] == ["--api-key", "...", "--max-tokens", "5"]


@both_engines
def test_the_json_log_has_no_command():
    command("run", "--json", "json", *py("out('hi')"), f"--hf-token={SECRET}")
    assert json.loads(Path("json").read_text())["text"] == "hi"
    assert SECRET not in Path("json").read_text()


@both_engines
def test_a_command_that_cannot_start_is_masked_in_the_error():
    command("run", "--log-dir", "logs", f"API_KEY={SECRET} python train.py")
    assert "API_KEY=..." in stored()["error"]
    assert SECRET not in all_but_logs()


def test_the_secrets_of_an_old_folder_are_masked_when_it_is_shown():
    copy_old_folder()
    record = record_of().read_text().replace('["sh", ', f'["sh", "--token={SECRET}", ').replace("shard 7", SECRET)
    record_of().write_text(record)
    shown = (
        command("report", "logs", "--html", "page").stdout
        + command("logs", "logs").stderr
        + Path("page").read_text("utf-8")
    )
    assert "--token=..." in shown
    assert "OSError: ... is gone" in shown
    assert SECRET not in shown


@both_engines
@pytest.mark.parametrize("ending", ["raise KeyError('the cause')", "os._exit(3)"])
def test_of_ranks_that_are_left_out_only_the_error_of_a_failure_is_recorded(ending):
    program = py(f"""
        word, attempt = 'PRIVATE'.lower(), os.environ['RANKPUMP_ATTEMPT']
        if RANK: out(word + '\\n'); err(word + '\\n')
        if RANK == 2:
            import traceback
            try: raise OSError(word)
            except OSError: err('ERROR:root:caught\\n'); traceback.print_exc()
            touch(attempt)
        if RANK == 1: await_file(attempt); {ending}
        hang()
    """)
    result = run(program, 3, sinks=[LogDir("logs", ranks=[0])], max_restarts=1)
    assert result[1].stdout.tail == b"private\n"
    assert "private" not in all_but_logs()
    assert open_logs("logs").result().culprit.error == result[1].error
    assert "printed nothing" not in command("report", "logs").stdout


@both_engines
def test_ranks_that_are_left_out_are_not_quoted_when_they_are_not_ready():
    with pytest.raises(HandshakeError, match="private"):
        run(py("out('PRIVATE'.lower())"), 2, sinks=[LogDir("logs", streams="stderr")], ready="up")
    assert "private" not in all_but_logs()


@both_engines
@pytest.mark.parametrize("size", [1, 8])
def test_huge_errors_take_little_room_in_each_attempt(size):
    program = py("raise ValueError('first' + 'x' * 200_000 + 'last')")
    run(program, size, sinks=[LogDir("logs", max_bytes="10k")], max_restarts=2, keep_going=True)
    assert record_of().stat().st_size < 3 * (65_000 + 4000 * size)
    assert Path("logs/attempt-1/result.json").stat().st_size < 35_000 + 2000 * size
    for rank in open_logs("logs").result():
        assert "\nValueError: firstx" in rank.error
        assert rank.error.endswith("xlast")


@both_engines
def test_a_service_that_forgets_its_failures_goes_on_recording_them_whole():
    with Pump(LogDir("logs", max_bytes="10k")) as pump:
        for _ in range(4):
            (rank := pump.spawn(py("raise ValueError('x' * 12_000)"))).wait()
            rank.forget()
    errors = [event["diagnosis"]["error"]["text"] for event in events_of() if event["event"] == "exit"]
    assert len(errors) >= 4
    assert all("x" * 12_000 in error for error in errors)


@both_engines
@linux_only
@pytest.mark.parametrize("has_record", [True, False])
def test_a_signal_has_the_name_that_its_writer_gave_it(has_record):
    run(py(f"os.kill(os.getpid(), {signal.SIGUSR1:d})"), sinks=[LogDir("logs")])
    assert stored()["ranks"][0]["signal"] == "SIGUSR1"
    for path in (record_of(), Path("logs/result.json")):  # as macOS numbers it
        path.write_text(path.read_text().replace(f'"returncode": -{signal.SIGUSR1:d}', '"returncode": -30'))
    if not has_record:
        shutil.rmtree("logs/.rankpump")
    assert "killed by SIGUSR1" in command("report", "logs").stdout
    assert "SIGPWR" not in all_but_logs()


@pytest.mark.parametrize(("is_from_linux", "name"), [(True, "SIGBUS"), (False, "signal 7")])
def test_a_signal_in_format_1_is_named_only_as_far_as_its_system_is_known(is_from_linux, name):
    copy_old_folder()
    header, *events = record_of().read_text().replace('"returncode": 3', '"returncode": -7').splitlines()
    header = json.loads(header) | ({} if is_from_linux else {"process": None})
    record_of().write_text("\n".join([json.dumps(header), *events, ""]))
    assert f"rank 1 ended: killed by {name}" in command("logs", "logs").stderr
