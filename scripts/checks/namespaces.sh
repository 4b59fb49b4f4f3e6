#!/usr/bin/env bash
# Train across two network namespaces, kill one worker, and resume. It needs root and iproute2.
# Usage: scripts/checks/namespaces.sh [DATA [train options]], with gnnlit's python on the PATH.
set -euo pipefail

job=("${@:-world}" --device cpu)
directory=$(mktemp -d)
namespaces=("gnnlit-$$-0" "gnnlit-$$-1")
agents=()

clean_up() {
    for namespace in "${namespaces[@]}"; do
        ip netns pids "$namespace" | xargs -r kill -KILL || true
        ip netns delete "$namespace" || true
    done
    rm -rf "$directory"
}

fail() {
    tail -n 30 "$directory"/*.log >&2
    echo "Failed: $1" >&2
    exit 1
}

start_workers() {
    for rank in 0 1; do
        GLOO_SOCKET_IFNAME="link$rank" ip netns exec "${namespaces[rank]}" \
            python -m torch.distributed.run --nnodes 2 --node-rank "$rank" --nproc-per-node 1 \
            --master-addr 10.77.0.1 --master-port 29500 \
            -m gnnlit train "${job[@]}" --out "$directory/run" "$@" >"$directory/$rank.log" 2>&1 &
        agents[rank]=$!
    done
}

trap clean_up EXIT
for namespace in "${namespaces[@]}"; do ip netns add "$namespace"; done
ip link add link0 netns "${namespaces[0]}" type veth peer name link1 netns "${namespaces[1]}"
for rank in 0 1; do
    ip -n "${namespaces[rank]}" address add "10.77.0.$((rank + 1))/24" dev "link$rank"
    ip -n "${namespaces[rank]}" link set "link$rank" up
    ip -n "${namespaces[rank]}" link set lo up
done

start_workers
until grep -qs '"epoch": 2,' "$directory/run/history.jsonl"; do
    kill -0 "${agents[0]}" || fail "training ended before its second epoch"
    sleep 0.1
done
pkill -KILL --parent "${agents[1]}"
kill_time=$SECONDS
if wait "${agents[0]}"; then fail "the first worker did not notice"; fi
echo "The first machine stopped within $((SECONDS - kill_time + 1)) s:"
grep -A 1 "^Error: Worker 0 of 2 has lost contact" "$directory/0.log" || fail "it did not say why"
wait "${agents[1]}" || true

start_workers --resume
for agent in "${agents[@]}"; do wait "$agent" || fail "the resumed run"; done
grep "resuming after epoch" "$directory/0.log" || fail "it started afresh"
python -m gnnlit evaluate "$directory/run"
