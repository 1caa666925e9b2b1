#!/usr/bin/env bash
# Kills a rank of a logged FFT from outside, at random moments, on each MPI stack, and counts the
# rungs that recover it. Every run is checked against the clean digest.
#
#   bench-scripts/stacks.sh [RUNS [STACK]...]
#
# MPICH_BUILD names the programs that are built on MPICH [target/mpich/release]. SEED is the first run's.
# shellcheck source=bench-scripts/surroundings.sh
source "$(dirname "$0")/surroundings.sh"

runs=${1:-100} stacks=("${@:2}") mpich=${MPICH_BUILD:-$here/../target/mpich/release}/ftrma
((${#stacks[@]} > 0)) || stacks=(ob1 ob1-tcp ucx ofi mpich mpich-tcp)

echo "| Stack | Kills | Clean digest | Local | Rollback | Relaunch |"
echo "|---|---|---|---|---|---|"
for stack in "${stacks[@]}"; do
    case $stack in
        ob1) command=("$ftrma") ;;
        ob1-tcp) command=(FTCORE_NETWORK=tcp "$ftrma") ;;
        ucx) command=(OMPI_MCA_pml=ucx OMPI_MCA_pml_ucx_tls=any OMPI_MCA_pml_ucx_devices=any
            'UCX_TLS=tcp,self' UCX_NET_DEVICES=lo OMPI_MCA_btl=self "$ftrma") ;;
        ofi) command=(OMPI_MCA_pml=cm OMPI_MCA_mtl=ofi 'OMPI_MCA_mtl_ofi_provider_include=tcp;ofi_rxm'
            'FI_PROVIDER=tcp;ofi_rxm' FI_TCP_IFACE=lo OMPI_MCA_btl=self "$ftrma") ;;
        mpich) command=("$mpich") ;;
        mpich-tcp) command=(FTCORE_NETWORK=tcp "$mpich") ;;
        *) fail "there is no stack $stack" ;;
    esac
    env "${command[@]}" chaos --json --faults kill --runs "$runs" --seed "${SEED:-0}" \
        fft3d --size 64x64x64 --iterations 60 -n 3 --interval 10 --protocol log --patience 4s \
        >"$work/tally" 2>"$work/log" || true
    grep -v ': right.*local$' "$work/log" >&2 || true
    jq -er --arg stack "$stack" '
        [.runs[] | select(.rungs != [] or .verdict != "right")] as $hit
        | def count(f): $hit | map(select(.verdict == "right" and f)) | length;
          def lowest: .rungs | max_by({local: 0, rollback: 1, relaunch: 2}[.]);
        "| \($stack) | \($hit | length) | \(count(true)) | \(count(lowest == "local"))"
        + " | \(count(lowest == "rollback")) | \(count(lowest == "relaunch")) |"' "$work/tally"
done
