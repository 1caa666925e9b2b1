# Clears a job from this host. $1 is its directory, $2 its start in seconds since 1970, and $3 says
# what to clear: processes, files or both. $4 may be a variable that only some of its processes have.

if [ "$3" != files ]; then
    # A process in the middle of an exec shows no environment, so one empty look proves nothing.
    empty=0 looks=0
    while [ $empty -lt 2 ] && [ $looks -lt 100 ]; do
        empty=$((empty + 1)) looks=$((looks + 1))
        for file in $(grep -lszxF "${4:-FTCORE_JOB=$1}" /proc/[0-9]*/environ); do
            pid=${file#/proc/}
            kill -KILL "${pid%/*}" 2>/dev/null && empty=0
        done
        sleep 0.05
    done
fi
if [ "$3" = processes ]; then exit 0; fi

rm -rf -- "$1" "$1.new"

# MPICH and UCX unlink these once their peers have attached, and hold them until then. So one that
# nobody holds was left by a kill.
for file in /dev/shm/mpich_shar_tmp* /dev/shm/ucx_shm_posix_*; do
    if [ -O "$file" ] && [ "$(stat -c %Y "$file")" -ge "$2" ] &&
        ! ls -l /proc/[0-9]*/fd | grep -qF "$file" && ! grep -qF "$file" /proc/[0-9]*/maps; then
        rm -f -- "$file"
    fi
done 2>/dev/null
exit 0
