# shellcheck shell=bash disable=SC2154 # `work` is the caller's.
# The one way in which the benchmarks time anything. It needs `fail`, and a directory in `work`.
#
# A run pays for what ran before it: memory that its predecessor did not use can be many times as slow to
# touch. So each timed run follows an untimed one of its own kind. The contenders take turns, and each round
# begins with another, so that a drift of the machine hits all alike. `ftrma compare` keeps the same rule.
#
#   enter old ./a.out --old
#   enter new ./a.out --new
#   take_turns 5
#   summary '"new takes \(ratio("new"; "old"; .wall) | rounded) times as long"'
#
# RUNS overrides a script's number of rounds. IN_A_ROW is the number of timed runs in one turn (1). STATISTIC
# says which of a contender's runs counts: best (the default) or median.

statistic=${STATISTIC:-best} in_a_row=${IN_A_ROW:-1}
[[ $statistic == best || $statistic == median ]] || fail "STATISTIC must be best or median, not $statistic"
[[ $in_a_row =~ ^[1-9][0-9]*$ ]] || fail "IN_A_ROW must be a number above 0, not $in_a_row"
contender_names=() contender_commands=()

# enter NAME COMMAND...: adds a contender. The command may be a function.
enter() {
    contender_names+=("$1")
    contender_commands+=("$(printf '%q ' "${@:2}")")
}

# Comes before each run, outside its time. A script may define its own.
before_each_run() { :; }

# run_contender INDEX: prints the microseconds that it took.
run_contender() {
    before_each_run
    local start=${EPOCHREALTIME/[.,]/}
    (eval "${contender_commands[$1]}") >"$work/run.out" 2>"$work/run.err" </dev/null ||
        fail "${contender_names[$1]} has failed: $(tail -n 5 "$work/run.out" "$work/run.err")"
    echo $((${EPOCHREALTIME/[.,]/} - start))
}

# take_turns ROUNDS: times the contenders that have been entered, and forgets them.
take_turns() {
    local rounds=${RUNS:-$1} count=${#contender_names[@]} round turn index repeat
    [[ $rounds =~ ^(0|[1-9][0-9]*)$ ]] || fail "the number of runs must be a number, not $rounds"
    : >"$work/times.json"
    for ((round = 0; round < rounds; round++)); do
        for ((turn = 0; turn < count; turn++)); do
            index=$(((round + turn) % count))
            run_contender $index >"$work/run.cold"
            for ((repeat = 0; repeat < in_a_row; repeat++)); do
                run_contender $index >"$work/run.wall"
                jq -cRs --arg name "${contender_names[index]}" --argjson wall "$(<"$work/run.wall")" \
                    --argjson cold "$(<"$work/run.cold")" \
                    '{$name, wall: ($wall / 1e6), cold: ($cold / 1e6), out: (fromjson? // .)}' \
                    "$work/run.out" >>"$work/times.json"
            done
        done
    done
    contender_names=() contender_commands=()
}

# summary [JQ OPTION]... PROGRAM: runs jq on the list of timed runs. Each has its `name`, the `wall` seconds of
# the whole command, the `cold` ones of the untimed run before it, and its standard output in `out`, as JSON if
# it is that.
summary() {
    # shellcheck disable=SC2016 # The variables are jq's.
    jq -rs --arg statistic "$statistic" "${@:1:$#-1}" '
        def rounded($scale): if . then . * $scale | round / $scale else "" end;
        def rounded: rounded(100);
        def names: reduce .[].name as $name ([]; if index([$name]) then . else . + [$name] end) | .[];
        def figures($name; f): map(select(.name == $name) | f | values) | sort;
        def middle: if length > 0 then (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2 else null end;
        # For a figure that is no timing, a cost such as a time, and a rate.
        def median($name; f): figures($name; f) | middle;
        def cost($name; f): figures($name; f) | if $statistic == "best" then first else middle end;
        def rate($name; f): figures($name; f) | if $statistic == "best" then last else middle end;
        def ratio($name; $base; f): cost($base; f) as $b | if $b and $b != 0 then cost($name; f) / $b else null end;
        '"${!#}" "$work/times.json"
}
