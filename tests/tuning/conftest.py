import pytest
from support import searches


@pytest.fixture
def search(cli, tmp_path):
    def run(flags, command, *options, regex=searches.REGEX, **how):
        return cli(*searches.arguments(tmp_path, flags, command, *options, regex=regex), **how)

    return run
