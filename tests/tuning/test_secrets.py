"""No secret is stored or shown, however the job is given it."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.searches import preset

from autotune.masking import mask, mask_command, secrets_in


@pytest.mark.parametrize(
    "command",
    [
        """t --config '{"api_key": "S3CRET", "lr": 1}'""",
        """sh -c 't --config "{\\"password\\": \\"S3CRET\\"}" --lr 1'""",
        "env AZURE_STORAGE_KEY=S3CRET t",
        "t --key S3CRET --lr 1",
        "t --auth=S3CRET --db-pass S3CRET",
        "t 'https://a.blob/x?sv=1&sig=S3CRET&sp=r' 'https://s3/x?X-Amz-Signature=S3CRET'",
        "t --password 'S3CRET'",
        "t '--password=S3CRET' 'DB_PWD=S3CRET' '+db.password=S3CRET'",
        """bash -c "t --password 'S3CRET' && PASSWORD='S3CRET' u" """,
        "t '--db=postgresql://me:S3CRET@db/x'",
    ],
)
@pytest.mark.parametrize("secret", ["x9Qz+7=", "x9&Qz 7;y"])
def test_a_secret_in_a_command_is_masked_whole(command, secret):
    if (" " in secret and "'" not in command) or "sig=" in command:
        secret = "Qz7%2Bx9"  # such a place cannot hold a space
    words = shlex.split(command.replace("S3CRET", secret))
    assert list(mask_command(words)) == shlex.split(command.replace("S3CRET", "***"))
    assert secret in secrets_in(words)


def test_settings_that_only_sound_like_secrets_stay():
    command = (
        "t --json-key text data.key=input_ids --first-pass true --auth none --bypass x9Qz77 --monkey 12345678"
    )
    assert mask(command) == " ".join(mask_command(command.split())) == command
    env = {"PWD": "/nowhere", "MAX_TOKEN": "100000", "CACHE_KEY": "latest", "SSH_KEY": "/etc/passwd"}
    assert secrets_in((), env) == []


@given(st.lists(st.text("a-=:'\" *&/@?") | st.sampled_from(["--token", "-c", "pass=", "x://u:"]), max_size=5))
def test_masking_twice_changes_nothing_more(words):
    assert mask_command(mask_command(words)) == mask_command(words)


@pytest.mark.parametrize("failing", ["$BAD", "1"], ids=["candidate", "baseline"])
def test_secrets_of_the_environment_reach_the_job_and_nothing_else(search, cli, tmp_path, failing):
    env = {"MY_SERVICE_TOKEN": "it's 9f8e7d6c5b", "DATABASE_URL": "postgresql://me:4a3b2c1d0e@db/x"}
    (tmp_path / "job.sh").write_text(
        'set -x; : "$MY_SERVICE_TOKEN" $DATABASE_URL; export READ_KEY=$(printf %s%s 5e6f7 a8b9c)\n'
        f'test "{failing}" && echo "CUDA out of memory at $MY_SERVICE_TOKEN" && exit 1\n'
        "yes step_time=1 | head -9"
    )
    code = failing == "1"
    shown = [search({"BAD": [1]}, ["bash", "job.sh"], "--probes", 3, env=env, code=code)]
    shown += [cli("resume", "study", "--probes", 8, env=env, code=code), cli("status", "study")]
    texts = [path.read_text(errors="replace") for path in (tmp_path / "study").rglob("*") if path.is_file()]
    texts += [done.stdout + done.stderr for done in shown]
    assert not [part for part in ("9f8e7d6c5b", "4a3b2c1d0e", "5e6f7a8b9c") for text in texts if part in text]
    assert "out of memory at ***" in texts[-1] and (code or preset(tmp_path)["verdict"])
