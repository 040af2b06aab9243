# shellcheck shell=bash
# Sourced by the scripts that have several long steps.

# stage NAME COMMAND...: runs the command, prints how long it took, and ends the script if it failed.
stage() {
    local name=$1 start=$SECONDS status
    shift
    echo "== $name"
    # Not `"$@" || ...`, which would turn off `set -e` inside a function.
    set +e
    (
        set -e
        "$@"
    )
    status=$?
    set -e
    if ((status != 0)); then
        echo "== $name: FAILED after $((SECONDS - start)) s"
        exit "$status"
    fi
    echo "== $name: $((SECONDS - start)) s"
}
