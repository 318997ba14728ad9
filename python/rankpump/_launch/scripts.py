"""The POSIX shell that runs beside the ranks on other hosts, in place of a daemon."""

from collections.abc import Mapping
from shlex import join, quote

from rankpump._launch.commands import RankCommand
from rankpump._launch.environment import THREADS
from rankpump._os.watchdog_script import FUNCTIONS

SSH_FAILED = 255
"""The status with which ssh says that the failure is its own."""

HAS_TERMINAL = 125
"""The status of a session that ssh gave a terminal, which would echo secrets, merge the streams and never end stdin."""

END_OF_LOGIN = "-logged-in"
"""With the token before it, this line on stderr ends what ssh and the login scripts print there, such as a banner."""


def for_host(token: str, limit: str, lease: int) -> str:
    """The watchdog, with the `limit` of its ranks. It first says how the host was reached.

    It passes on the exit statuses that ranks put in a FIFO. Without those, a rank's exit would not be known while a
    descendant of it keeps its ssh session open. It obeys these lines besides the watchdog's own:

    - `beat`: the launcher is alive. It is echoed. When `lease` seconds pass without another, it abandons the ranks.
    - `part .TEXT.`, and then `run`: a piece of a command that puts itself in the background, and the order to run that.
    - `end`: the same as the end of its stdin.
    """
    return f"""{{
[ ! -t 0 ] || exit {HAS_TERMINAL}
{FUNCTIONS}
fifo=/tmp/{token} usual_limit={limit} relay= lease= script=
before_abandoning() {{ kill -s HUP "$@"; }}
count_lease() {{
  trap 'left={lease}' WINCH
  left={lease}
  while [ $((left -= 1)) -ge 0 ]; do sleep 1; kill -s 0 $$ || exit; done
  kill -s SYS $$
}}
end() {{
  trap '' SYS
  exec </dev/null >/dev/null 2>&1
  abandon $all
  for helper in $relay $lease; do kill -s KILL "$helper"; done
  rm -f "$fifo"
  exit 0
}}
trap end SYS
if mkfifo -m 600 "$fifo" 2>/dev/null; then cat <>"$fifo" & relay=$!; fi
echo {token}{END_OF_LOGIN} >&2
printf '\\n%s\\n' "{token} $(uname -n) $SSH_CONNECTION"
exec 2>/dev/null
while read -r verb rest; do
  case $verb in
    beat) if [ -n "$lease" ]; then kill -s WINCH "$lease"; else count_lease >/dev/null & lease=$!; fi; echo beat ;;
    part) rest=${{rest#.}}; script=$script${{rest%.}} ;;
    run) eval "$script"; script= ;;
    end) break ;;
    *) obey "$verb" $rest ;;
  esac
done
end
}}
"""


def for_lost_ranks(token: str, sessions: list[int]) -> str:
    """Makes a script that answers when these sessions are empty, or after 30 s that they are not."""
    return f"""{{
{FUNCTIONS}
state=running looks=150
while [ $((looks -= 1)) -ge 0 ] && [ $state = running ]; do
  if [ -n "$(sessions_and_groups {" ".join(map(str, sessions))} 2>/dev/null)" ]; then sleep 0.2; else state=gone; fi
done
echo {token}{END_OF_LOGIN} >&2
printf '\\n%s\\n' "{token} $(uname -n) $state"
exit 0
}}
"""


def for_rank(token: str, folders: list[str], command: RankCommand, merge_stderr: bool) -> str:
    """A script that prints its group and pid, and becomes the rank only after it is sent `environment_line`.

    So a connection that fails before then can be tried again, and no rank starts twice. It is all one command, which
    the shell reads whole before it runs any of it, so that the rest of stdin is the rank's. The outer shell stays to
    report the exit; its own stderr is shut, or it would comment on signals. It works in the first of `folders` that
    the host has. A rank that the watchdog has abandoned must not look successful, however it then exits.
    """
    rank, args, no_input = command.placement.rank, command.args, "" if command.stdin == "pipe" else " </dev/null"
    inner = f"""printf '\\n%s\\n' "{token} $PPID $$"; IFS= read -r go && eval "$go" && exec "$@"{no_input}"""
    return f"""{{
[ ! -t 0 ] || exit {HAS_TERMINAL}
{"".join(f"cd -- {quote(folder)} 2>/dev/null || " for folder in folders[:-1])}cd -- {quote(folders[-1])} ||
  {{ echo "cannot enter the working directory" >&2; exit 126; }}
case {quote(args[0])} in */*) [ -e {quote(args[0])} ] ;; esac || {{ echo {quote(args[0])}": not found" >&2; exit 127; }}
case {quote(args[0])} in */*) if head -n 1 {quote(args[0])} 2>/dev/null | grep -q "^#! *[^ ]*$(printf '\\r')\\$"; then
  echo {quote(args[0])}": its #! line ends in CRLF: save it with Unix line endings" >&2; exit 127
fi ;; esac
echo {token}{END_OF_LOGIN} >&2
exec 3>&{1 if merge_stderr else 2} 2>/dev/null
is_abandoned=
trap : INT TERM
trap is_abandoned=1 HUP
sh -c {quote("exec 2>&3 3>&-; " + inner)} rankpump {join(args)}
status=$?
[ -z "$is_abandoned" ] || exit {SSH_FAILED}
[ ! -p /tmp/{token} ] || echo "{rank} $status" 1<>/tmp/{token}
exit $status
}}
"""


def environment_line(defaults: Mapping[str, str], variables: Mapping[str, str], ranks_on_host: int) -> str:
    """Makes the line that sets a rank's variables. It goes by stdin, since others can read a command line."""
    # It must be one line, so a newline in a value is put together from a variable.
    newline = "newline=$(printf '\\nx'); newline=${newline%x}"
    unless_set = "".join(f'[ -n "${{{name}+set}}" ] || {name}={quote(value)}; ' for name, value in defaults.items())
    if ranks_on_host > 1:
        cores = "cores=$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN 2>/dev/null || echo 1)"
        share = f"$((cores < {ranks_on_host} ? 1 : cores / {ranks_on_host}))"
        unless_set += f'[ -n "${{{THREADS}+set}}" ] || {{ {cores}; export {THREADS}={share}; }}; '
    exports = " ".join(f"{name}={quote(value)}".replace("\n", "'\"$newline\"'") for name, value in variables.items())
    return f"{newline}; {unless_set}export {' '.join(defaults)} {exports}\n"
