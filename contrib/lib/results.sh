# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# How contrib/check runs its steps and counts them. test/runner/results.py describes the results
# file. A build or a linter that succeeds has the outcome "done" there, and is no pass.

# What the options set.
is_full=
resumes=
only=
shard=1
shards=1

stage=start
part= # names a run of the suite, where a stage runs the same cases on several builds
cases_seen=0

# begin_results FILE REVISION SEED [MINUTES]: the file keeps earlier runs' lines, for --resume.
begin_results() {
    results=$1 revision=$2 sample_seed=$3
    deadline=${4:+$((EPOCHSECONDS + 60 * $4))}
    mkdir -p "${results%/*}"
    touch "$results"
    earlier_lines=$(wc -l <"$results")
}

label() {
    echo "$revision${is_full:+ full} ${part:-$stage}"
}

# record OUTCOME NAME [SECONDS]
record() {
    printf '%s\t%s\t%s\t%s\n' "$(label)" "$1" "${3:-0}" "$2" >>"$results"
}

# report OUTCOME NAME [SECONDS]
report() {
    printf '%-8s%6d s  %s\n' "$1" "${3:-0}" "$2"
    record "$@"
}

# recorded_since LINES OUTCOMES: succeeds if a later line has an outcome that matches the regex.
recorded_since() {
    awk -F '\t' -v lines="$1" -v outcomes="^($2)$" \
        'NR > lines && $2 ~ outcomes { found = 1 } END { exit !found }' "$results"
}

# recorded_before OUTCOME NAME: succeeds under --resume if the step had this outcome when it last ran.
recorded_before() {
    [[ -n $resumes ]] && awk -F '\t' -v label="$(label)" -v outcome="$1" -v name="$2" '
        $1 == label && $4 == name && ($2 == outcome || $2 == "failed") { last = $2 }
        END { exit last != outcome }' "$results"
}

is_time_up() {
    [[ -n $deadline ]] && ((EPOCHSECONDS > deadline))
}

# step OUTCOME NAME COMMAND...: records this outcome if the command succeeds in time, and a failure if not.
step() {
    local outcome=$1 name=$2 start=$SECONDS
    shift 2
    if is_time_up; then
        report failed "$name: not run, since the run's time is up"
    elif ! "$@"; then
        report failed "$name" $((SECONDS - start))
    elif is_time_up; then
        report failed "$name: ended after the run's time was up" $((SECONDS - start))
    else
        report "$outcome" "$name" $((SECONDS - start))
        return 0
    fi
    return 1
}

# build_step NAME COMMAND...
build_step() {
    step "done" "$@"
}

# lint_step NAME COMMAND...
lint_step() {
    if recorded_before "done" "$1"; then report "done" "$1"; else step "done" "$@"; fi
}

# test_case NAME COMMAND...: a case that test/run does not have.
test_case() {
    if ((cases_seen++ % shards + 1 != shard)) || ! python3 -c 'import re, sys; sys.exit(not re.search(*sys.argv[1:]))' "$only" "$1"; then
        record unselected "$1"
    elif recorded_before passed "$1"; then
        record earlier "$1"
    else
        step passed "$@"
    fi
}

# skip NAME REASON
skip() {
    if [[ ${CI:-} == true ]]; then
        report failed "$1: may not be skipped in CI: $2"
    else
        report skipped "$1: $2"
    fi
}

# suite COMMAND...: the command ends in test/run and its arguments.
suite() {
    local lines options=(--results "$results" --label "$(label)" --seed "$sample_seed" --shard "$shard/$shards")
    [[ -z $is_full ]] || options+=(--full)
    [[ -z $resumes ]] || options+=(--resume)
    [[ -z $only ]] || options+=("--only=$only")
    [[ -z $deadline ]] || options+=(--until "$deadline")
    [[ ${CI:-} != true ]] || options+=(--strict)
    lines=$(wc -l <"$results")
    # The runner writes its tally last, so one that crashed has written none.
    : >"$results.tally"
    "$@" "${options[@]}" --tally "$results.tally"
    if [[ ! -s $results.tally ]] || ! recorded_since "$lines" '.*'; then
        report failed "$stage: the test runner did not finish"
    fi
}

# run_stage NAME FUNCTION: a stage that reports on no case and no linter has failed.
run_stage() {
    local lines outcomes='passed|failed|skipped|unselected|earlier'
    stage=$1
    cases_seen=0
    lines=$(wc -l <"$results")
    say "$stage (at $((SECONDS / 60)) min)"
    "$2"
    [[ $stage != lint ]] || outcomes+='|done'
    recorded_since "$lines" "$outcomes" || report failed "$stage: the stage did not run"
}

# Prints the closing lines, and fails if anything has.
sum_up_results() {
    if [[ -n $only ]] && ! recorded_since "$earlier_lines" 'passed|failed|skipped|earlier'; then
        report failed "no case of these stages matches --only; the longest need --full"
    fi
    awk -F '\t' -v lines="$earlier_lines" -v resumes="$resumes" '
        NR <= lines { next }
        { count[$2]++ }
        $2 == "failed" { stage = $1; sub(/.* /, "", stage); print "failed in " stage ": " $4 }
        END {
            printf "builds and linters: %d done\n", count["done"]
            printf "cases not selected: %d\n", count["unselected"]
            if (resumes) printf "cases that passed earlier: %d\n", count["earlier"]
            printf "%d passed, %d failed, %d skipped\n", count["passed"], count["failed"], count["skipped"]
            exit count["failed"] > 0
        }' "$results"
}
