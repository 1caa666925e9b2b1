# Outlives the supervisor, for janitor.rs. $1 is sweep.sh, and the rest are its arguments. Each line
# of input is a command that clears up elsewhere, or "done" when the supervisor has ended the job.

# A scheduler sends these to every process, and the job then still writes a checkpoint.
trap '' HUP INT QUIT TERM USR1 USR2
sweep=$1 directory=$2 since=$3 visits=
while IFS= read -r line; do
    if [ "$line" = done ]; then exec sh -c "$sweep" sh "$directory" "$since" files; fi
    visits="$visits $line &"
done

if [ -n "$visits" ]; then
    # The launcher reads its hosts from the directory, so that goes last.
    sh -c "$sweep" sh "$directory" "$since" processes
    mkdir -p -m 700 "$directory"
    eval "$visits wait"
fi
exec sh -c "$sweep" sh "$directory" "$since" both
