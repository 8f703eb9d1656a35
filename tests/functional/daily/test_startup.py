import subprocess

import pytest

from gfxsmith.base.errors import UsageError
from gfxsmith.environment.activation import line_in, put_line, startup_file
from tests.support.world import venv

SHELLS = [pytest.param(name, marks=pytest.mark.needs(name)) for name in ("bash", "zsh", "fish")]


@pytest.mark.parametrize(
    "original",
    [b"", b"a\n", b"no end", b"\xef\xbb\xbfa\r\nb\r\n", b"caf\xe9\n\n\n", b"gfxsmith env\n"],
)
def test_adding_twice_and_removing_gives_the_same_bytes(tmp_path, original):
    file = tmp_path / "rc"
    file.write_bytes(original)
    assert [put_line(file, line) for line in ("one", "one", "two")] == [True, False, True]
    assert file.read_bytes().startswith(original)
    assert (line_in(file), file.read_bytes().count(b"added by")) == ("two", 1)
    assert [put_line(file, None), put_line(file, None)] == [True, False]
    assert file.read_bytes() == original


def test_the_line_keeps_its_place_and_what_follows_it_stays_apart(tmp_path):
    file = tmp_path / "rc"
    file.write_bytes(b"before")
    put_line(file, "one")
    file.write_bytes(file.read_bytes() + b"after\n")
    put_line(file, "two")
    assert [line.split()[0] for line in file.read_text().splitlines()] == ["before", "two", "after"]
    put_line(file, None)
    assert file.read_bytes() == b"before\nafter\n"


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_a_link_into_a_dotfiles_folder_stays_a_link(tmp_path, link):
    real, file = tmp_path / "real", tmp_path / "rc"
    real.write_text("a\n")
    real.chmod(0o600)
    getattr(file, link)(real)
    put_line(file, "one")
    assert (line_in(real), file.samefile(real), real.stat().st_mode & 0o777) == ("one", True, 0o600)


def test_removing_makes_no_file_and_a_folder_is_refused(tmp_path):
    assert not put_line(tmp_path / "rc", None)
    assert not any(tmp_path.iterdir())
    with pytest.raises(UsageError, match="is not a file"):
        put_line(tmp_path, "one")


def test_each_shells_own_variables_move_its_file():
    environ = {"HOME": "/h", "ZDOTDIR": "/z", "XDG_CONFIG_HOME": "/x"}
    files = [str(startup_file(shell, environ)) for shell in ("bash", "zsh", "fish")]
    assert files == ["/h/.bashrc", "/z/.zshrc", "/x/fish/config.fish"]


def test_an_unknown_shell_or_a_missing_environment_changes_nothing(user):
    home = str(user.folder)
    assert "tcsh" in user.types("env", "--startup", "add", status=2, HOME=home, SHELL="/tcsh").err
    user.types("env", "--startup", "add", "--shell", "bash", status=2, HOME=home)
    assert not any(user.folder.iterdir())


@pytest.mark.long
@pytest.mark.parametrize("shell", SHELLS)
def test_a_new_shell_is_activated_until_the_line_is_removed(user, tmp_path, shell):
    place = venv(tmp_path / "it's a $(touch hurt) \\ `venv`")
    user.environ["HOME"] = str(user.folder)

    def python_of_a_new_shell():
        argv = [
            shell,
            "-i",
            "-c",
            "command -v python; or true" if shell == "fish" else "command -v python",
        ]
        run = subprocess.run(
            argv, env=user.environ, cwd=user.folder, capture_output=True, text=True,
            stdin=subprocess.DEVNULL, start_new_session=True,
        )  # fmt: skip
        return run.stdout.strip()

    user.types("env", "--into", place, "--shell", shell, "--startup", "add")
    assert python_of_a_new_shell() == str(place / "bin/python")
    user.types("env", "--shell", shell, "--startup", "remove")
    assert python_of_a_new_shell() != str(place / "bin/python")
    assert not list(tmp_path.rglob("hurt"))
