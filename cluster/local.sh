#!/usr/bin/env bash
# A Ray head on this machine, for `ray job submit`.
#
#   cluster/local.sh start [RAY START OPTION...]   jobs will run in the current directory
#   source <(cluster/local.sh env)                 let this shell submit jobs
#   cluster/local.sh stop
#
# It listens on loopback only, wants a token, and contacts no other address.
set -euo pipefail

# Short, because Ray's socket paths must fit in 107 bytes.
state=${DISTGRAPH_HEAD_DIR:-/tmp/distgraph-head-$(id -u)}
port=${DISTGRAPH_HEAD_PORT:-8265}
venv=$(cd "$(dirname "$0")/.." && pwd)/.venv/bin
command -v ray >/dev/null || PATH=$venv:$PATH

print_env() {
    printf 'export %s=%q\n' RAY_AUTH_MODE token RAY_AUTH_TOKEN_PATH "$state/token" \
        RAY_API_SERVER_ADDRESS "http://127.0.0.1:$port"
    # shellcheck disable=SC2016
    printf 'export PATH=%q:$PATH\n' "$(dirname "$(command -v ray)")"
}

# The pid could have been reused since a crash, so its command line is checked too.
running() {
    [[ -f $state/pid ]] && ps -ww -o args= -p "$(<"$state/pid")" | grep -qF -- "--temp-dir=$state/"
}

start() {
    if running; then
        echo "A head is already running. Stop it with: $0 stop" >&2
        exit 1
    fi
    (umask 077 && mkdir -p "$state/home")
    if [[ ! -O $state ]]; then
        echo "$state belongs to another user. Set DISTGRAPH_HEAD_DIR." >&2
        exit 1
    fi
    (umask 077 && od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >"$state/token")
    # Ray asks cloud metadata addresses unless HOME holds this file.
    echo '{}' >"$state/home/ray_bootstrap_config.yaml"
    eval "$(print_env)"
    unset RAY_ADDRESS RAY_AUTH_TOKEN
    export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled RAY_GRAFANA_HOST=DISABLED
    # Otherwise Ray finds its address by a route to a public DNS server, and listens on it.
    export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
    # `ray job stop` kills a job 3 s after asking it to end, which is too soon for a checkpoint.
    export RAY_JOB_STOP_WAIT_TIME_S=${RAY_JOB_STOP_WAIT_TIME_S:-120}
    if [[ $OSTYPE == linux* ]]; then export GLOO_SOCKET_IFNAME=lo; fi
    export XDG_CACHE_HOME=${XDG_CACHE_HOME:-$HOME/.cache}

    # With --block, this one process owns the others and ends them when it is told to stop.
    HOME=$state/home nohup ray start --head --block --port=0 --node-ip-address=127.0.0.1 \
        --dashboard-host=127.0.0.1 --dashboard-port="$port" --disable-usage-stats \
        --temp-dir="$state/ray" "$@" </dev/null >"$state/log" 2>&1 &
    local pid=$!
    echo $pid >"$state/pid"
    for _ in $(seq 120); do
        kill -0 $pid 2>/dev/null || break
        if grep -q "Ray runtime started" "$state/log" && ray job list >/dev/null 2>&1; then
            echo "The head is up. Next: source <($0 env)"
            return
        fi
        sleep 1
    done
    cat "$state/log" >&2
    stop
    exit 1
}

stop() {
    if running; then
        kill "$(<"$state/pid")"
        while running; do sleep 0.2; done
    fi
    rm -f "$state/pid" "$state/token"
}

case ${1:-} in
start) shift && start "$@" ;;
env) print_env ;;
stop) stop ;;
*) echo "usage: $0 start|env|stop" >&2 && exit 2 ;;
esac
