"""The watchdog's shell script. It runs beside the ranks, here and on other hosts, and obeys the lines on its stdin.

A rank's id is the pid that leads its session. These are the lines:

| line | meaning |
|---|---|
| `watch IDS`, `forget IDS` | these ranks must not outlive the launcher, or now may |
| `dismiss` | forget all |
| `limit A-B IDS` | if abandoned, they are killed A s after SIGTERM, or B s if they have caught it |
| `expect PIPE`, `found PIPE` | a rank that writes to the pipe with this inode is being started, or no longer |
| `sweep` | some have exited: forget those whose sessions are empty, since their ids may be used again |
| `asked IDS` | the launcher has sent SIGTERM to the leader itself |
| `stop IDS` | ask their processes to end, as tree_script.py describes |
| `abandon IDS` | the same for ranks that nobody reads any more, and kill them at their limit |
| `program-NAME IDS`, `process-NAME IDS`, `session-NAME IDS` | send that signal |

It prints `ID gone` when it finds a session empty. Its stdin ends when the launcher does, however that happens, and it
then abandons all ranks. Looking for processes means reading all of /proc, so one line should name many ranks.
The variable `usual_limit` has the limit of a rank that is given none.
"""

import math
from shlex import quote

from rankpump._os import tree_script
from rankpump._util.clock import CLOCK

TRAP = "trap '' HUP INT QUIT TERM TSTP PIPE USR1 USR2 XCPU ALRM VTALRM PROF"
"""Ignores every signal that a scheduler may send to all of a job's processes."""


# What it knows of a rank is in variables such as `limit123`, since the shell has no arrays.
FUNCTIONS = rf"""{TRAP}
all= expected=
LIST={quote(tree_script.LIST)}
TREE={quote(tree_script.PROGRAM)}
is() {{ eval "[ -n \"\$$1\" ]"; }}
forget() {{ for id; do unset "limit$id" "asked$id" "stopping$id" "exited$id"; done; }}
watch() {{ forget "$@"; all="$all $*"; for id; do eval "limit$id=$usual_limit"; done; }}
# The kernel reuses no pid while its session has members. So if that pid exists again, it is another process.
is_watched() {{ is "limit$1" && ! {{ is "exited$1" && kill -s 0 "$1"; }}; }}
watched() {{ for id; do ! is_watched "$id" || echo "$id"; done; }}
sessions_and_groups() {{
  if [ -r /proc/self/stat ]; then
    cat /proc/[0-9]*/stat | sed -n 's/.*) [^Z] [0-9]* \([0-9]*\) \([0-9]*\) [-0-9 ]\{{60,\}}$/\2 \1/p' |
      grep -wF "$(printf '%s\n' "$@")"
  else for id; do kill -s 0 -- "-$id" && echo "$id $id"; done; fi
}}
forget_if_empty() {{
  found=" $(sessions_and_groups "$@" | sort -u | tr '\n' ' ')"
  for id; do case $found in *" $id "*) ;; *) echo "$id gone"; forget "$id" ;; esac; done
}}
sweep() {{
  set -- $(for id in $all; do ! is "limit$id" || kill -s 0 "$id" || echo "$id"; done)
  for id; do eval "exited$id=1"; done
  [ $# = 0 ] || forget_if_empty "$@"
  all=$(watched $all)
  jobs >/dev/null
}}
signal_sessions() {{
  names=$1; shift; set -- $(watched "$@")
  [ $# = 0 ] || for group in $({{ printf '%s\n' "$@"; sessions_and_groups "$@" | cut -d ' ' -f 2; }} | sort -u); do
    for name in $names; do kill -s "$name" -- "-$group"; done
  done
}}
walk_trees() {{
  task=$1; shift
  for id; do eval "echo $id \$asked$id"; done | LC_ALL=C LIST=$LIST awk -v task="$task" -v kill_after="$after" "$TREE"
}}
kill_after() {{
  timer=; [ "$1" = inf ] || {{ sleep "$1" >/dev/null & timer=$!; }}; shift
  while forget_if_empty "$@"; set -- $(watched "$@"); [ $# != 0 ]; do
    [ -z "$timer" ] || kill -s 0 "$timer" || signal_sessions KILL "$@"
    sleep 0.2 || sleep 1
  done
  [ -z "$timer" ] || kill -s KILL "$timer"
}}
stop() {{
  after=$1 fresh=; shift
  for id in $(watched "$@"); do is "stopping$id" || {{ fresh="$fresh $id"; eval "stopping$id=1"; }}; done
  [ -z "$fresh" ] || walk_trees stop $fresh || {{ signal_sessions 'TERM CONT' $fresh; kill_after inf $fresh; }} &
}}
# A rank that printed now would die of a broken pipe. So it is suspended at once, until its pipes have a new reader.
abandon() {{
  for id; do ! is_watched "$id" || is "stopping$id" || kill -s STOP -- "-$id"; done
  set -- $(watched "$@")
  [ $# != 0 ] || return 0
  before_abandoning "$@"
  walk_trees drain "$@"
  for limit in $(for id; do eval "echo \$limit$id"; done | sort -u); do
    same_limit=$(for id; do eval "[ \$limit$id != $limit ]" || echo "$id"; done)
    stop "${{limit%-*}}" $same_limit
    kill_after "${{limit#*-}}" $same_limit &
  done
}}
before_abandoning() {{ :; }}
obey() {{
  verb=$1; shift
  case $verb in
    watch | forget | sweep | abandon) "$verb" "$@" ;;
    dismiss) all= ;;
    limit) limit=$1; shift; for id; do ! is "limit$id" || eval "limit$id=$limit"; done ;;
    expect) expected="$expected $1" ;;
    found) rest=; for pipe in $expected; do [ "$pipe" = "$1" ] || rest="$rest $pipe"; done; expected=$rest ;;
    asked) for id; do eval "asked$id=1"; done ;;
    stop) stop inf "$@" ;;
    program-*) walk_trees "${{verb#*-}}" "$@" || kill -s "${{verb#*-}}" "$@" ;;
    process-*) kill -s "${{verb#*-}}" "$@" ;;
    session-*) signal_sessions "${{verb#*-}}" "$@" ;;
  esac
}}
"""

FOR_THIS_HOST = rf"""{FUNCTIONS}
cd /
while read -r line; do obey $line; done
for pipe in $expected; do
  watch $(LC_ALL=C QUOTING_STYLE=literal ls -l /proc/[0-9]*/fd/[12] |
    sed -n "s|.*/proc/\([0-9]*\)/fd/. -> pipe:\[$pipe\]|\1|p" | sort -u)
done
[ -z "$all" ] || abandon $all
"""


def limit_word(if_not_caught: float, if_caught: float) -> str:
    """A limit as the script takes it, in whole seconds, since not every `sleep` takes fractions."""
    real = map(CLOCK.real_seconds, (if_not_caught, if_caught))
    return "-".join("inf" if seconds == math.inf else str(math.ceil(seconds)) for seconds in real)
