"""The indexes that pip and uv are set up with, and the secrets in their addresses."""

import pytest

from gfxsmith.base.errors import UsageError
from gfxsmith.base.urls import redact, without_literal_secrets
from gfxsmith.packages.indexes import configured_indexes
from gfxsmith.packages.requirements import Listing, read_pip_file

CORP = "https://corp.example/simple"
NAMED = f"[[tool.uv.index]]\nname = 'my-corp'\nurl = '{CORP}'\n"


@pytest.fixture
def gather(tmp_path):
    def run(files=(), **variables):
        for name, text in {"project/requirements.txt": "", **dict(files)}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        read_pip_file(tmp_path / "project/requirements.txt", listing := Listing(), tmp_path)
        listed = listing.indexes
        environ = {"HOME": str(tmp_path), "XDG_CONFIG_DIRS": str(tmp_path), **variables}
        return configured_indexes(environ, tmp_path / "project", tmp_path / "env", listed)

    return run


def urls(found):
    return [index.url for index in found.extra]


def test_pypi_comes_last_however_it_is_listed(gather):
    conf = f"[global]\nindex-url = {CORP}\nextra-index-url = https://pypi.org/simple/"
    found = gather({".pip/pip.conf": conf})
    assert (found.default, urls(found), found.extra[0].default) == (None, [CORP], False)


def test_a_missing_directory_that_stands_for_pypi_still_does(gather):
    (only,) = gather(PIP_NO_INDEX="1", PIP_FIND_LINKS="/not/mounted").extra
    assert (only.url, only.default) == ("file:///not/mounted", True)


def test_uvs_variables_count_and_vendors_indexes_do_not(gather):
    vendors = "https://stable.repo.amd.com/rocm/whl-next/ https://download.pytorch.org/whl/cu128"
    assert urls(gather(UV_INDEX=f"corp={CORP}", UV_EXTRA_INDEX_URL=vendors)) == [CORP]


def test_a_parents_sources_with_markers_and_a_named_login(gather):
    sources = """explicit = true
[tool.uv.sources]
Mine = [{ index = 'my-corp', marker = 'sys_platform == "linux"' }]
other = [{ index = 'my-corp', marker = 'sys_platform == "win32"' }]
"""
    login = {"UV_INDEX_MY_CORP_USERNAME": "me", "UV_INDEX_MY_CORP_PASSWORD": "p@ss"}
    found = gather({"pyproject.toml": NAMED + sources}, **login)
    assert (found.tied, found.extra) == ({"mine": "https://me:p%40ss@corp.example/simple"}, ())


def test_a_name_counts_once(gather):
    own = "[[index]]\nname = 'my-corp'\nurl = 'https://old.example/simple'"
    assert urls(gather({"project/pyproject.toml": NAMED, ".config/uv/uv.toml": own})) == [CORP]


def test_only_a_requirements_file_has_variables(gather):
    url = "https://me:pa$$w0rd${HOME}@corp.example/simple"
    assert gather(PIP_INDEX_URL=url).default == url


@pytest.mark.parametrize("written", ["${SECRET}", "3f9a0c7e5b1d4a68", "9a0c7e5b-1d4a-683f9a0c7e5b"])
def test_a_token_in_a_projects_index_is_hidden_and_a_teams_name_is_not(gather, written):
    line = f"--extra-index-url https://tokens.example/ml-team/{written}/simple"
    (url,) = urls(gather({"project/requirements.txt": line}, SECRET="opensesame"))
    assert redact(url) == "https://tokens.example/ml-team/****/simple"


def test_an_included_url_is_refused_by_name(gather):
    with pytest.raises(UsageError, match="is a URL"):
        gather({"project/requirements.txt": "-c https://corp.example/constraints.txt"})


def test_a_recipe_loses_its_secrets_and_nothing_else():
    plain = 'url = "https://pypi.io/packages/source/t/timm/timm-1.0.tar.gz"\nA_TOKEN = "{label}"\n'
    assert without_literal_secrets(plain) == plain
    secret = f'env = {{ MY_PASSWORD = "opensesame", X = "hf_{"a" * 30}" }}'
    assert without_literal_secrets(secret) == 'env = { MY_PASSWORD = "****", X = "****" }'
    assert "abc" not in redact("https://conda.anaconda.org/t/abc/channel/noarch")
