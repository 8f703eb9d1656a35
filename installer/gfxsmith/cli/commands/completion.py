"""gfxsmith completion"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from gfxsmith.base.errors import UsageError
from gfxsmith.cli.options import Call, command

# Each script asks `gfxsmith __complete WORDS...`, and offers file names if that prints nothing.
_SCRIPTS = {
    "bash": """\
_gfxsmith() {
    mapfile -t COMPREPLY < <(gfxsmith __complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
    COMPREPLY=("${COMPREPLY[@]%%$'\\t'*}")
    if [[ ${COMPREPLY[0]-} == *[.=] ]]; then compopt -o nospace; fi
}
complete -o default -F _gfxsmith gfxsmith""",
    "zsh": """\
#compdef gfxsmith
_gfxsmith() {
    local -a found
    found=(${(f)"$(gfxsmith __complete "${(@Q)words[2,CURRENT]}" 2>/dev/null)"})
    if (( ! $#found )); then _files; return; fi
    found=(${found/$'\\t'/:})
    if [[ ${found[1]%%:*} == *[.=] ]]; then
        _describe gfxsmith found -S ''
    else
        _describe gfxsmith found
    fi
}
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then
    _gfxsmith "$@"
else
    (( $+functions[compdef] )) || { autoload -Uz compinit && compinit; }
    compdef _gfxsmith gfxsmith
fi""",
    "fish": """\
function __gfxsmith_complete
    set -l word (commandline -ct)
    set -l found (gfxsmith __complete (commandline -opc)[2..] "$word" 2>/dev/null)
    if set -q found[1]
        printf '%s\\n' $found
    else
        __fish_complete_path "$word"
    end
end
complete -c gfxsmith -f -a '(__gfxsmith_complete)'""",
}


@command()
def main(
    call: Call,
    shell: Annotated[
        Literal["bash", "zsh", "fish"] | None,
        typer.Argument(metavar="[SHELL]", case_sensitive=False, help="Default: that of $SHELL."),
    ] = None,
) -> None:
    """Print the script for Tab completion.

    \b
    bash:  eval "$(gfxsmith completion bash)"
    zsh:   eval "$(gfxsmith completion zsh)"
    fish:  gfxsmith completion fish | source
    """
    name = shell or Path(call.settings.environ.get("SHELL", "sh")).name
    if name not in _SCRIPTS:
        raise UsageError(
            f"there is no completion for the shell {name!r}",
            hint=f"name one of {', '.join(_SCRIPTS)}",
        )
    call.output.result({"shell": name, "script": _SCRIPTS[name]}, [_SCRIPTS[name]])
