"""The command that notifies a container's processes from inside, by the rule of `notice.py`.

`kill` through the engine reaches PID 1 alone, which is often a shell that passes nothing on. The
command prints "notified", or "unhandled" if waiting would be pointless, and returns. If some
processes must wait for a handler, a part of it stays behind in the container to notify them. So
that takes no further call to the engine, and happens even if the keeper is killed meanwhile.
"""

from __future__ import annotations

import signal

from ..notice import SHELLS

# A list is a string with a space before each item, and `has LIST ITEM` looks one up.
_SCRIPT = """
usual=$1 usual_bit=$2 takes_int=$3 wrapper=$4 half=$5 shells=$6
has() { case "$1 " in *" $2 "*) return 0 ;; esac; return 1; }

# The mount namespace marks the container's processes even if it shares the host's pids.
is_here() { [ "/proc/$1/ns/mnt" -ef /proc/self/ns/mnt ]; }

# Parents go first: one that sees its child die may exit before its own signal comes.
scan() {
  pairs= before= ordered=
  for p in /proc/[0-9]*; do
    p=${p#/proc/}
    case $p in $$ | "$wrapper") continue ;; esac
    is_here "$p" || continue
    while read -r key parent _; do
      case $key in PPid:) pairs="$pairs $p:$parent"; break ;; esac
    done <"/proc/$p/status"
  done
  while [ "$pairs" != "$before" ]; do
    before=$pairs pairs=
    for pair in $before; do
      case $before in
        *" ${pair#*:}:"*) pairs="$pairs $pair" ;;
        *) ordered="$ordered $pair" ;;
      esac
    done
  done
}

# A process that waits in sigtimedwait, as tini does, shows no signal as blocked meanwhile.
read_masks() {
  caught=0 ignored=0 call=
  while read -r key mask _; do
    case $key in
      SigBlk: | SigCgt:) caught=$((caught | 0x${mask#????????})) ;;
      SigIgn:) ignored=$((0x${mask#????????})) ;;
    esac
  done <"/proc/$1/status"
  read -r call <"/proc/$1/wchan"
  case $call in *sigtimedwait*) caught=-1 ;; esac
  caught=$((caught & ~ignored))
}

is_shell() {
  read -r name <"/proc/$1/comm"
  has " $shells" "$name" && return
  for name in $shells; do
    for folder in /bin /usr/bin /usr/local/bin; do
      [ "/proc/$1/exe" -ef "$folder/$name" ] && return
    done
  done
  return 1
}

# Sets `signal`, and succeeds if the process will handle it.
choose_signal() {
  signal=$usual
  read_masks "$1"
  if [ $((caught >> usual_bit & 1)) = 1 ]; then
    ! is_shell "$1"
  else
    [ $((caught >> 1 & takes_int)) = 1 ] && ! is_shell "$1" && signal=INT
  fi
}

# What a notified process starts afterwards is probably how it saves its work, and is left alone.
choose_targets() {
  shelters=$handlers was_waiting=$waiting waiting= targets= chosen=
  for pair in $ordered; do
    p=${pair%:*} parent=${pair#*:}
    [ "$is_first" ] || has "$was_waiting" "$p" || has "$chosen$waiting" "$parent" || continue
    if has "$shelters" "$parent"; then
      shelters="$shelters $p" waiting="$waiting $p"
      continue
    fi
    if choose_signal "$p" && [ ! "$is_half_over" ]; then
      shelters="$shelters $p" handlers="$handlers $p"
    fi
    chosen="$chosen $p" targets="$targets $signal:$p"
  done
}

send() {
  for target in $targets; do kill -s "${target%:*}" "${target#*:}"; done
  for p in $chosen $waiting; do kill -s CONT "$p"; done
}

read_clock() { read -r now _ </proc/uptime; now=${now%.*}${now#*.}; now=${now#"${now%%[!0]*}"}; }

handlers= waiting= is_half_over= is_first=1
scan
[ "$ordered" ] || exit 1
choose_targets
if [ "$targets$waiting" = " $usual:1" ] && [ $(((caught | ignored) >> usual_bit & 1)) = 0 ]; then
  echo unhandled
  exit
fi
echo notified
send
[ "$waiting" ] || exit 0

is_first=
read_clock
due=$((now + half))
while [ "$waiting" ]; do
  sleep 0.1 || sleep 1 || is_half_over=1
  read_clock
  [ "$now" -lt "$due" ] || is_half_over=1
  earlier=$handlers handlers=
  for p in $earlier; do
    [ ! "$is_half_over" ] && is_here "$p" && handlers="$handlers $p"
  done
  [ "$handlers" != "$earlier" ] || continue
  scan
  choose_targets
  send
done </dev/null >/dev/null 2>&1 &
"""


def command(name: str, outside: str | None, is_wrapped: bool, grace: float) -> list[str]:
    """`name` is the notify signal, and `grace` the seconds that are left of the grace period.

    `outside` is the signal that cancelled the run. After INT, a program that handles only INT gets
    that. If the container `is_wrapped`, its PID 1 is left out.
    """
    bit = min(signal.Signals[name] - 1, 31)
    centiseconds = round(100 * min(grace / 2, 1e6))
    wrapper = 1 if is_wrapped else "none"
    takes_int = int(outside == "SIGINT")
    words = (name.removeprefix("SIG"), bit, takes_int, wrapper, centiseconds, SHELLS)
    return ["sh", "-c", _SCRIPT, "sh", *map(str, words)]
