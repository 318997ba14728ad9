"""An awk program that decides which of a rank's processes gets a signal, and when. The watchdog runs it.

It is awk because it also runs on other hosts, and after the launcher has died. Its input is one rank on each line: the
pid that leads the rank's session, and then a word if that process has had its SIGTERM already. `task` is one of:

`stop`: each process gets SIGTERM once, in these steps. A step begins when those of the step before have ended.
    1. Shells are suspended, or a script would go on to its next command.
    2. Programs that catch SIGTERM get it. They may need all the other processes to save.
    3. The other programs get it.
    4. Shells get it and are continued, the innermost first. A trap runs now.
    5. Filters such as `tee` get it, if they have not ended by themselves 5 s later.
  A program's own children are left alone until it has exited. So is what a trap starts.
  If no program catches SIGTERM, a shell that traps it, and runs its programs in the background, takes step 2.
  After `kill_after` seconds it kills a rank in which no process has caught the signal, and so none is saving.

A signal's name, such as `USR1`: it goes to the outermost programs that catch it, and to a shell that traps it.
  If nothing catches it, it ends a script together with its program, as it would end that program alone.

`drain`: starts a reader for each pipe that has lost its own, so that a rank can print while it saves.
"""

LIST = r"""if [ -r /proc/self/stat ]; then
  cat /proc/[0-9]*/stat; echo links; QUOTING_STYLE=literal ls -l /proc/[0-9]*/exe /proc/[0-9]*/fd/0
else
  ps -A -o pid= -o ppid= -o pgid= -o state= -o comm= |
    sed -E "s/^ *([0-9]+) +([0-9]+) +([0-9]+) +(.)[^ ]* +(.*)/\1 (\5) \4 \2 \3 0/"
fi"""
"""Prints all processes as /proc/PID/stat does. The program reads the variable `LIST` to find this command."""

_READING = r"""
function basename(path) { sub(/ \(deleted\)$/, "", path); sub(/.*\//, "", path); return path }
function has(mask, number) { return int(mask / 2 ^ (number - 1)) % 2 }

function scan(    line, f, pid, in_links, count) {
  split("", parent); split("", input); split("", rank_of); split("", has_child)
  while ((ENVIRON["LIST"] | getline line) > 0) {
    if (line == "links") in_links = 1
    else if (!in_links && match(line, /^[0-9]+ \(.*\) /)) {
      pid = substr(line, 1, index(line, " ") - 1); count++
      split(substr(line, RLENGTH + 1), f, " ")
      if (f[1] == "Z" && f[18] < 2) continue
      name[pid] = basename(substr(line, length(pid) + 3, RLENGTH - length(pid) - 4))
      state[pid] = f[1]; has_child[f[2]] = 1; parent[pid] = f[2]; group[pid] = f[3]; session[pid] = f[4]
      blocked[pid] = f[30]; ignored[pid] = f[31]; caught[pid] = f[32]
      if (f[32] > 0) knows_handlers = 1
    } else if (in_links && match(line, /\/proc\/[0-9]+\/(exe|fd\/0) -> /)) {
      split(substr(line, RSTART), f, "/"); line = substr(line, RSTART + RLENGTH)
      if (f[4] == "fd") input[f[3]] = line; else name[f[3]] = basename(line)
    }
  }
  close(ENVIRON["LIST"])
  for (pid in parent) if ((line = find_rank(pid)) != "") rank_of[pid] = line
  for (pid in ranks) if (pid in input) own_input[pid] = input[pid]
  return count
}

function find_rank(pid,    up) {
  if (session[pid] in ranks) return session[pid]
  if (group[pid] in ranks) return group[pid]
  if (pid in ranks) return pid
  up = parent[pid]
  return up > 1 && (up in parent) && session[up] == session[pid] ? find_rank(up) : ""
}

# A process that has lost its parent counts as a child of the leader.
function parent_of(pid) {
  if (parent[pid] in rank_of) return parent[pid]
  return pid != rank_of[pid] && (rank_of[pid] in rank_of) ? rank_of[pid] : ""
}

function is_shell(pid) { return name[pid] ~ /^-?((ba|da|z|k|mk|a|c|tc|fi)?sh[0-9.-]*|busybox)$/ }
function is_wrapper(pid) { return is_shell(pid) || name[pid] ~ /^(timeout|time)$/ }

# It only passes output on, as `tee` does. One that runs a program of its own, as `xargs` does, is no filter.
function is_filter(pid) {
  if ((pid in has_child) && !is_shell(pid)) return 0
  if (!(pid in input)) return name[pid] ~ /^(tee|cat|grep|sed|awk|gzip)$/ && !(pid in ranks)
  return input[pid] ~ /^pipe:/ && input[pid] != own_input[rank_of[pid]]
}

# Says whether it has a handler. If the system does not tell, all but the small tools of scripts are taken to have one.
function catches(pid, number) {
  if (knows_handlers && number) return has(caught[pid], number) || (!is_wrapper(pid) && has(blocked[pid], number))
  return !is_wrapper(pid) && !is_filter(pid) && name[pid] !~ /^(sleep|tail)$/
}

function run(command) { print command | "sh" }
function send(signal, pid) { run("kill -s " signal " " pid) }
"""

_STOPPING = r"""
# A shell that has become a program by `exec` is asked again.
function identity(pid) { return pid " " is_wrapper(pid) }

# Says whether it is left alone for now, because a program or a trap above it may need it.
function is_shielded(pid,    up) {
  if (!(pid in known_unshielded)) {
    for (up = parent_of(pid); up != ""; up = parent_of(up))
      if (!is_wrapper(up) || (identity(up) in asked) || (up in saving_traps)) return 1
    known_unshielded[pid] = 1
  }
  return 0
}

# Finds the shells whose trap is the only way for their programs to save. A trap waits for a program in the foreground.
# One in the background is known by the signals that its shell has made it ignore.
function find_saving_traps(    pid, up, has_saver, has_foreground) {
  for (pid in rank_of) {
    up = parent_of(pid)
    if (!is_wrapper(pid) && catches(pid, TERM)) has_saver[rank_of[pid]] = 1
    if (!is_filter(pid) && !has(ignored[pid], INT) && !has(ignored[pid], QUIT)) has_foreground[up] = 1
  }
  for (pid in rank_of) if (is_shell(pid) && catches(pid, TERM) && !has(ignored[pid], INT) && (pid in has_child))
    if (!(rank_of[pid] in has_saver) && !(pid in has_foreground)) saving_traps[pid] = 1
}

function step_of(pid) {
  if (identity(pid) in asked) return asked[identity(pid)]
  if ((!is_wrapper(pid) && catches(pid, TERM)) || (pid in saving_traps)) return PROGRAMS_THAT_SAVE
  if (is_filter(pid)) return FILTERS
  return !is_wrapper(pid) ? OTHER_PROGRAMS : (pid in suspended) ? SHELLS : SUSPENDING
}

function ask(pid, step) {
  asked[identity(pid)] = has(ignored[pid], TERM) ? NOT_AWAITED : step
  if (catches(pid, TERM)) may_save[pid] = 1
  send("TERM", pid); send("CONT", pid)
}

# Takes each rank one step further, if it can. Returns whether it has sent a signal.
function advance(is_first,    pid, rank, step, current_step, has_inner_shell, is_saving, is_alive, has_acted) {
  for (pid in rank_of) {
    rank = rank_of[pid]; is_alive[rank] = 1
    if (pid in may_save) is_saving[rank] = 1
    step[pid] = is_shielded(pid) ? NOT_AWAITED : step_of(pid)
    if (!(rank in current_step) || step[pid] < current_step[rank]) current_step[rank] = step[pid]
    if (step[pid] == SHELLS) has_inner_shell[parent_of(pid)] = 1
    if (is_first && step[pid] != SUSPENDING) send("CONT", pid)
    # `fg` after Ctrl-Z continues every process.
    if ((pid in suspended) && is_wrapper(pid) && !(identity(pid) in asked) && state[pid] != "T") send("STOP", pid)
  }
  for (pid in rank_of) {
    rank = rank_of[pid]
    if (current_step[rank] < FILTERS) busy_at[rank] = now
    if (kill_after != "inf" && now > kill_after + 0 && !(rank in is_saving)) send("KILL", pid)
    if (step[pid] != current_step[rank] || step[pid] == NOT_AWAITED || (identity(pid) in asked)) continue
    if (step[pid] == SHELLS && (pid in has_inner_shell)) continue
    if (step[pid] == FILTERS && now < busy_at[rank] + 5) continue
    if (step[pid] == SUSPENDING) { send("STOP", pid); suspended[pid] = has_suspended = 1 }
    else ask(pid, step[pid])
    has_acted = 1
  }
  for (rank in ranks) if (!(rank in is_alive)) { run("echo " rank " gone"); delete ranks[rank]; ranks_left-- }
  return has_acted
}

function stop(    pid, pause) {
  SUSPENDING = 1; PROGRAMS_THAT_SAVE = 2; OTHER_PROGRAMS = 3; SHELLS = 4; FILTERS = 5; NOT_AWAITED = 6
  for (pid in had_signal) if (pid in rank_of) { asked[identity(pid)] = PROGRAMS_THAT_SAVE; may_save[pid] = 1 }
  find_saving_traps()
  for (advance(1); ranks_left; now += pause) {
    if (has_suspended && now > 0.2) { has_suspended = 0; read_for_suspended_shells() }
    if (pause) run("sleep " pause " || sleep 1")
    close("sh")
    pause = scan() && advance(0) ? 0 : pause < 0.3 ? pause * 1.5 + 0.005 : pause
  }
}
"""

_SIGNALLING = r"""
# Says whether the signal gets as far as this process, which it does unless a program above it takes it.
# Any program takes SIGTERM, since one that does not catch it is meant to end by it.
function is_reached(pid, number,    up) {
  for (up = parent_of(pid); up != ""; up = parent_of(up))
    if (!is_wrapper(up) && (number == TERM || catches(up, number))) return 0
  return 1
}

function is_outermost_program(pid,    up) {
  for (up = parent_of(pid); up != ""; up = parent_of(up)) if (!is_wrapper(up)) return 0
  return !is_wrapper(pid) && !is_filter(pid)
}

function deliver(signal, number,    pid, up, trap, target, has_target, traps, paused, has_traps, doomed) {
  for (pid in rank_of) if (!is_wrapper(pid) && catches(pid, number) && is_reached(pid, number)) {
    target[pid] = has_target[rank_of[pid]] = 1; trap = ""
    # With a trap on EXIT, bash catches every signal, SIGILL too, and dies of it.
    for (up = parent_of(pid); up != ""; up = parent_of(up))
      if (is_shell(up) && catches(up, number) && !catches(up, ILL)) trap = up
    if (trap != "") has_traps = traps[trap] = paused[pid] = 1
  }
  # A trap may pass the signal on. For a program that is suspended meanwhile, its signal and ours merge into one.
  for (pid in paused) send("STOP", pid)
  for (pid in traps) send(signal, pid)
  if (has_traps) run("sleep 0.2 || sleep 1")

  # If no program catches it, it is for a shell that does, else for the programs, else for the leader.
  for (pid in rank_of) if (!(rank_of[pid] in has_target) && is_shell(pid) && catches(pid, number))
    if (is_reached(pid, number) && (parent_of(pid) == "" || !catches(parent_of(pid), number))) target[pid] = 1
  for (pid in target) has_target[rank_of[pid]] = 1
  for (pid in rank_of) if (!(rank_of[pid] in has_target) && is_outermost_program(pid)) {
    target[pid] = 1
    if (!has(ignored[pid], number)) for (up = parent_of(pid); up != ""; up = parent_of(up)) doomed[up] = 1
  }
  for (pid in doomed) send(signal, pid)  # first, or a script would take its program's death for an end, and go on
  for (pid in target) has_target[rank_of[pid]] = 1
  for (pid in ranks) if ((pid in rank_of) && !(pid in has_target)) target[pid] = 1

  for (pid in target) send(signal, pid)
  for (pid in paused) send("CONT", pid)
}
"""

_DRAINING = r"""
# Lists the ranks' ends of pipes. `writer` gets the path of one that is a stdout or stderr, by pipe.
# Outside the ranks only a stdin counts as a reader: sshd soon stops reading, and a fork of the launcher never reads.
function find_pipes(writer, has_reader, suspended_reader,    command, f, count, line, pid, pipe) {
  command = "QUOTING_STYLE=literal ls -l /proc/[0-9]*/fd/"
  while ((command | getline line) > 0) {
    count = split(line, f, " "); pipe = f[count]
    if (line ~ /^\/proc\/[0-9]+\/fd\/:$/) { split(line, f, "/"); pid = f[3] }
    else if (pipe !~ /^pipe:/) continue
    else if (line ~ /^lr/ && (pid in suspended)) suspended_reader[pipe] = pid
    else if (line ~ /^lr/) { if ((pid in rank_of) || f[count - 2] == 0) has_reader[pipe] = 1 }
    else if (f[count - 2] ~ /^[12]$/ && (pid in rank_of) && (!(pid in ranks) || catches(pid, TERM)))
      writer[pipe] = "/proc/" pid "/fd/" f[count - 2]
  }
  close(command)
}

function drain(    pipe, writer, has_reader, shell) {
  find_pipes(writer, has_reader, shell)
  for (pipe in writer) if (!(pipe in has_reader)) run("{ cat <&3 >/dev/null & } 3<" writer[pipe])
}

# A program in `$(...)` would block on its full pipe while it saves. So its output goes to its shell's stderr.
function read_for_suspended_shells(    pipe, writer, has_reader, shell) {
  find_pipes(writer, has_reader, shell)
  for (pipe in shell) if ((pipe in writer) && !(pipe in has_reader))
    run("{ { cat <&3 >>/proc/" shell[pipe] "/fd/2 || cat <&3; } >/dev/null & } 3<" writer[pipe])
}
"""

_MAIN = r"""
{ ranks[$1] = 1; ranks_left++; if (NF > 1) had_signal[$1] = 1 }
END {
  # These are the numbers on Linux, the only system that tells who catches what.
  count = split("HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP TSTP " \
    "TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS", signals, " ")
  for (; count; count--) number_of[signals[count]] = count
  TERM = number_of["TERM"]; ILL = number_of["ILL"]; INT = number_of["INT"]; QUIT = number_of["QUIT"]
  if (!scan()) exit 1
  if (task == "stop") stop(); else if (task == "drain") drain(); else deliver(task, number_of[task])
  close("sh")
}
"""

PROGRAM = _READING + _STOPPING + _SIGNALLING + _DRAINING + _MAIN
