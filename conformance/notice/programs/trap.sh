# trap.sh DIRECTORY CONDITION...: saves in a trap, with a child in the foreground.
directory=$1; shift
trap 'sleep 0.3 && touch "$directory/mark.saved.0"; exit 1' "$@"
sh -c ': >"$0/mark.ready.0"; exec sleep 1000' "$directory"
exit 2
