"""Completion, and what a slip of the fingers gets."""

import pytest

from tests.functional.daily.terminal import terminal


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("insta", ["install"]),
        ("recipe ", ["new", "check", "schema"]),
        ("install torch flash-a", ["flash-attention"]),
        ("show --recipes recipes thi", ["thing"]),
        ("plan --str", ["--strict"]),
        ("plan --strict causal", ["causal-conv1d"]),
        ("plan --arch GFX120", ["gfx1200", "gfx1201"]),
        ("plan --arch = gfx95", ["gfx950"]),
        ("plan --arch=gfx95", ["--arch=gfx950"]),
        ("features gfx95", ["gfx950"]),
        ("plan --stack rocm-6.3", ["rocm-6.3-torch-2.7.1", "rocm-6.3-torch-2.7.0"]),
        ("plan --set flash-", ["flash-attention."]),
        ("plan --set flash-attn.back", ["flash-attn.backward="]),
        ("env --shell f", ["fish"]),
        ("plan --env ", []),
        ("run -- to", []),
        ("remove to", []),
    ],
)
def test_what_is_offered(user, line, offered):
    user.writes_recipe("thing", package="thing")
    ran = user.types("__complete", *line.split(" "))
    assert ([row.partition("\t")[0] for row in ran.out.splitlines()], ran.err) == (offered, "")


@pytest.mark.long
@pytest.mark.parametrize(
    ("argv", "loading"),
    [
        pytest.param(words.split(), loading, marks=pytest.mark.needs(words.split()[0]), id=words)
        for words, loading in {
            "bash --norc": 'eval "$(gfxsmith completion bash)"',
            "zsh -f": 'eval "$(gfxsmith completion zsh)"',
            "zsh -fi": "gfxsmith completion zsh >_gfxsmith; fpath+=$PWD; "
            "autoload compinit; compinit -u",
            "fish -N": "gfxsmith completion fish | source",
        }.items()
    ],
)
def test_tab_in_a_real_shell(user, argv, loading):
    (user.folder / "somefile.txt").touch()
    user.environ["fish_features"] = "no-query-term"
    with terminal(user, *argv) as child:
        child.sendline(f"{loading}; printf 'lo%s\\n' aded")
        child.expect("loaded")
        child.send("gfxsmith pla\tcausal-\t--arch=gfx95\t--set flash-\tback\tno --sysroot somef\t")
        child.send("\x01printf '<%s>' \r")
        words = "plan causal-conv1d --arch=gfx950 --set flash-attention.backward=no --sysroot"
        child.expect_exact("".join(f"<{word}>" for word in [*words.split(), "somefile.txt"]))


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("instal torch", "did you mean install?"),
        ("uninstall torch", "did you mean remove?"),
        ("upgrade", "did you mean update?"),
        ("flash-attention", "did you mean install flash-attention?"),
        ("--json status", "put --json after the command"),
        ("recipe chek", "did you mean check?"),
        ("plan torch --acrh gfx942", "did you mean --arch?"),
        ("plan flash-atention", "did you mean flash-attention?"),
        ("show pytroch", "did you mean pytorch?"),
        ("plan flash-attention[tritn]", "did you mean triton?"),
        ("plan flash-attention --set flash-attention.backwrd=no", "did you mean backward?"),
        ("plan flash-attention --set flash-atention.backward=no", "did you mean flash-attention?"),
        ("plan flash-attn --arch gfx942 --set flash-attn.dtypes=bf61", "did you mean bf16?"),
        ("plan torch --arch gxf942", "did you mean gfx942?"),
        ("plan torch --arch MI300Z", "did you mean MI300"),
        ("plan torch --stack rocm6.4", "did you mean rocm-6.4?"),
        ("env --shell fsh", "did you mean fish?"),
    ],
)
def test_did_you_mean(user, line, meant):
    assert meant in user.types(*line.split(), status=2).err
