"""The shell code that drives a long-lived shell. Where there is no bash, `sh` does what it can.

The shell reads its commands from standard input, and all that they print goes to standard output. That leaves
standard error for the reports. One follows each command, and has the shell's *state*: code that gives a new
shell the same folder, variables, functions, aliases and options. A mark ends an output, and each field.
"""

import shlex
from dataclasses import dataclass

# A state that doesn't end with this was cut short.
STATE_END = "# end of state\n"

# For a shell that we end between commands. A trap of the model's would undo its work before the grade.
LEAVE_QUIETLY = "\\command trap - EXIT\n"

_CHILDREN = "command -p cat /proc/{0}/task/*/children || command -p pgrep -P {0}"
# Bash keeps these itself. HUD_TREE marks the processes that a workspace must end.
_OWN_VARIABLES = (
    "BASH|BASH_[!E]*|BASH_EXECUTION_STRING|BASHOPTS|BASHPID|DIRSTACK|EPOCH*SECONDS|EPOCHREALTIME|EUID|FUNCNAME"
    "|GROUPS|HISTCMD|HUD_TREE*|LINENO|PIPESTATUS|PPID|RANDOM|SECONDS|SHELLOPTS|SRANDOM|UID|_|hud_*"
)
# A limit that was lowered may be what ended the last shell.
_RAISE = """hud_raise() {
  local now=$(ulimit -S$1); [[ $now != unlimited && ($2 = unlimited || $2 -gt $now) ]] && ulimit -S$1 $2
}"""
# Functions may use extglob's patterns, so that is on while they are read.
_BASH_STATE = rf"""\unset IFS
\builtin echo 'for hud_name in $(compgen -e); do [[ $hud_name = HUD_TREE* ]] || unset "$hud_name"; done'
\builtin printf 'unset hud_name; shopt -s extglob; cd -- %q\n' "$(\builtin pwd)"
for (( hud_at = ${{#DIRSTACK[@]}} - 1; hud_at > 0; hud_at-- )); do
  \builtin printf 'pushd -n -- %q\n' "${{DIRSTACK[hud_at]}}"
done
\builtin echo {shlex.quote(_RAISE)}
for hud_name in s n c; do \builtin printf 'hud_raise %s ' $hud_name; \builtin ulimit -S$hud_name; done
\builtin echo 'unset -f hud_raise'
for hud_name in $(\builtin compgen -v); do
  case $hud_name in {_OWN_VARIABLES}) \continue;; esac
  hud_value=${{!hud_name-}}
  (( ${{#hud_value}} > 131072 )) || \builtin declare -p "$hud_name"
done
\builtin declare -f; \builtin shopt -p; \builtin shopt -po allexport noclobber noglob nounset pipefail
\builtin umask -p; \builtin alias -p; \builtin printf %s {shlex.quote(STATE_END)}"""
_SH_STATE = rf"""\export -p; \printf 'cd -- "$PWD"\n%s' {shlex.quote(STATE_END)}"""

# The usual guard at the top of the file lets only an interactive shell through. Aliases that ask for a
# confirmation would get none, and do nothing.
_READ_BASHRC = rf"""{{ exec 219>&1 >/dev/null; hud_path=$PATH hud_folder=$PWD
. ~/.bashrc 219>&-
set +ef; builtin cd -- "$hud_folder"; unalias rm cp mv; unset HISTFILE PROMPT_COMMAND PS1 PS2
IFS=:; for hud_part in $hud_path; do [[ :$PATH: = *:"$hud_part":* ]] || PATH+=:$hud_part; done
{{ {_BASH_STATE}; }} >&219; }}"""
STATE_AFTER_BASHRC = (
    "[ -r ~/.bashrc ] && hud_bash=${BASH:-$(command -v bash)} || exit 0\n"
    f'exec "$hud_bash" --norc +m +H -ic {shlex.quote(_READ_BASHRC)}'
)


def restore(state: str) -> str:
    """Return a line that gives a shell this state."""
    return f"\\eval {shlex.quote(state)} </dev/null >/dev/null 2>&1\n"


def launch(mark: str) -> str:
    """Return the command that starts a shell, with the mark in its arguments."""
    return f'exec "${{BASH:-$(command -v bash || echo sh)}}" -s {mark}'


def greeting(mark: str) -> str:
    """Return the line that makes a new shell report its process id and its version of bash."""
    return f'set --; printf {mark}%s "$$" "${{BASH_VERSION-}}" "" >&2\n'


@dataclass(frozen=True)
class Scripts:
    """The code for one shell, which is process `pid`."""

    mark: str
    pid: int
    is_bash: bool

    def setup(self, state: str) -> str:
        """Return the lines that prepare the shell, and give it a state."""
        output, reports = self._descriptors
        lines = f"exec {output}>&1 {reports}>&2 2>&1\n"
        if self.is_bash:
            lines += f"shopt -s expand_aliases; trap {shlex.quote(self._report('exited'))} EXIT\n"
        return lines + restore(state)

    def run(self, command: str, last_status: int) -> str:
        """Return the lines that run a command, and report on it. Its redirections last only that long."""
        output, reports = self._descriptors
        hidden = f"{output}>&-" if self.is_bash else f"{output}>&- {reports}>&-"
        # A failure before `&&` sets `$?`, but runs no ERR trap and ends no shell.
        status = f"(exit {last_status}) && :\n" if last_status else ""
        # This expands to nothing, and makes an error's line number count from the command's first line.
        from_line_1 = "${0:0:(LINENO=1,0)}" if self.is_bash else ""
        line = f"\\eval {from_line_1}{shlex.quote(command)} </dev/null >&{output} 2>&{output} {hidden}"
        if self.is_bash:  # Only through `builtin` do `set -e` and that trap still hold for what is evaluated.
            line = f"\\builtin {line} && {{ :; }} 2>/dev/null"
        # After an unclosed quote in `eval`, bash needs an empty line to find its place again.
        return f"{status}{line}\n\n{self._report('$?')}\n"

    def interrupt(self, older_children: list[int]) -> str:
        """Return a script that kills what the running command started, and then makes the shell exit.

        The signal for that is one which no script traps, as many do SIGTERM.
        It fails, and does nothing, if it can't see the shell and its children.
        """
        return f"""{{ command -p cat /proc/{self.pid}/cmdline || command -p ps -p {self.pid} -o args; }} |
  command -p grep -q {self.mark} || exit 1
[ -r /proc/{self.pid}/task/{self.pid}/children ] || command -pv pgrep || exit 1
end() {{ kill -STOP $1; for child in $({_CHILDREN.format("$1")}); do end $child; done; kill -KILL $1; }}
kill -STOP {self.pid}
for child in $({_CHILDREN.format(self.pid)}); do
  case " {" ".join(map(str, older_children))} " in *" $child "*) ;; *) end $child;; esac
done
kill -VTALRM {self.pid}; kill -CONT {self.pid}; exit 0"""

    @property
    def _descriptors(self) -> tuple[int, int]:
        """Bash has numbers that no script uses, and `sh` has only ten."""
        return (218, 219) if self.is_bash else (8, 9)

    def _report(self, status: str) -> str:
        output, reports = self._descriptors
        # In two halves, so that no trace or listing of this code has the mark in it.
        mark, printf = f"{self.mark[:3]} {self.mark[3:]}", "\\command printf %s"
        end_output = "" if status == "exited" else f"{printf} {mark} >&{output}; "
        state = _BASH_STATE if self.is_bash else _SH_STATE
        traps = "; \\builtin trap - ERR DEBUG RETURN" if self.is_bash else ""
        return f"""{{ {printf} {mark} "{status}" {mark}; \\set +evx; {end_output}(\\set +f{traps}
{_CHILDREN.format("$$")}; {printf} {mark}
{state}; {printf} {mark}); }} >&{reports} 2>/dev/null"""
