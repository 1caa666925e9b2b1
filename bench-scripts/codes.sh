#!/usr/bin/env bash
# Runs Debian's builds of production codes on 2 ranks. Each must give mpirun's results and files: with no fault,
# through kills at random moments, and across a stop and a resume. It prints a row of a table for each.
#
#   bench-scripts/codes.sh [nwchem|gromacs|openfoam|espresso|h5py|coarrays|tiles|narrow_tiles]...
#
# KILLS is the number of kills (20), and RUNS that of the timed rounds (5): see timing.sh.
# Needs nwchem-openmpi, gromacs, openfoam, openfoam-examples, quantum-espresso, python3-h5py-mpi and
# libcoarrays-openmpi-dev.
# shellcheck disable=SC2016 # The variables in single quotes are jq's.
# shellcheck source=bench-scripts/surroundings.sh
source "$(dirname "$0")/surroundings.sh"

export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 WM_PROJECT_DIR=/usr/share/openfoam
kills=${KILLS:-20}

# Each of these writes a code's input, and sets its command, a pattern for the lines that have results, and a
# command that shows the files which have no timings in them.

nwchem() {
    printf '%s\n' 'start pair' 'memory 600 mb' geometry 'N 0 0 0' 'H 0.94 0 0.38' 'H -0.47 0.81 0.38' \
        'H -0.47 -0.81 0.38' 'O 0.1 0.2 -2.9' 'H 0.05 0.1 -1.93' 'H 1.0 0.3 -3.2' end basis '* library cc-pvdz' end \
        dft 'xc pbe0' end 'task dft gradient' 'task ccsd energy' >pair.nw
    # Its ranks draw their tasks from a counter, so the last digits vary under mpirun too.
    command=(nwchem.openmpi pair.nw) lines='(Total DFT|Total SCF) energy = +-[0-9]+\.[0-9]{7}|Total CCSD energy: +-[0-9]+\.[0-9]{7}'
    # Its database has timings.
    files='wc -c pair.*; cksum pair.{b*,c,p,zmat,ccsdints.*}; norm pair.cfock 35; norm pair.t2 28; norm pair.movecs 1007'
}

gromacs() {
    printf '%s\n' '#include "oplsaa.ff/forcefield.itp"' '#include "oplsaa.ff/spc.itp"' \
        '[ system ]' water '[ molecules ]' >topol.top
    printf '%s\n' 'integrator = steep' 'nsteps = 50' 'rcoulomb = 0.8' 'rvdw = 0.8' >relax.mdp
    printf '%s\n' 'nsteps = 2000' 'coulombtype = PME' 'rcoulomb = 0.8' 'rvdw = 0.8' 'nstxout = 250' \
        'nstxout-compressed = 50' 'nstenergy = 100' 'ld-seed = 7' >grompp.mdp
    gmx solvate -box 3 -o conf.gro -p topol.top
    gmx grompp -f relax.mdp -o relax.tpr -maxwarn 5 && gmx mdrun -deffnm relax -nt 1
    gmx grompp -c relax.gro -maxwarn 5
    command=(gmx_mpi mdrun -ntomp 1 -reprod -dlb no -notunepme) lines='^Writing final coordinates'
    files='ls; cksum traj.trr traj_comp.xtc ener.edr confout.gro'
}

openfoam() {
    cp -r /usr/share/doc/openfoam-examples/examples/incompressible/icoFoam/cavity/cavity/. .
    echo 'FoamFile { version 2.0; format ascii; class dictionary; object decomposeParDict; }
        numberOfSubdomains 2; method simple; coeffs { n (2 1 1); }' >system/decomposeParDict
    sed -i 's/(20 20 1)/(100 100 1)/' system/blockMeshDict
    sed -i 's/^deltaT.*/deltaT 0.0005;/; s/^endTime.*/endTime 0.15;/' system/controlDict
    blockMesh && decomposePar
    command=(icoFoam -parallel) lines='.*Solving for.*' files='find . -type f | sort | xargs cksum'
}

espresso() {
    printf '%s\n' "&control calculation='scf', pseudo_dir='/usr/share/espresso/pseudo', outdir='.', tprnfor=.true. /" \
        '&system ibrav=2, celldm(1)=10.26, nat=2, ntyp=1, ecutwfc=60 /' '&electrons conv_thr=1e-10 /' \
        ATOMIC_SPECIES 'Si 28.086 Si.pz-vbc.UPF' 'ATOMIC_POSITIONS alat' 'Si 0 0 0' 'Si 0.26 0.25 0.24' \
        'K_POINTS automatic' '4 4 4 1 1 1' >silicon
    command=(pw.x -in silicon) lines='total energy += .*|Total force.*'
    files="find . -type f | sort; cksum pwscf.save/*.dat; grep -Ev 'DATE=|<cpu>|<wall>' pwscf.xml pwscf.save/*.xml"
}

h5py() {
    command=(/usr/bin/python3 "$here/snapshots.py" 8000) lines='^step.*' files='cksum wave.h5'
}

coarrays() {
    caf.openmpi -O2 "$here/coarrays.f90" -o ../coarrays
    command=(../coarrays 12000) lines='^step.*' files='cksum heat-*'
}

# An array of 1 GiB, in tiles of half its width or of 64 columns.
tiles() {
    mpicc -O2 "$here/tiles.c" -o ../tiles
    command=(../tiles array 11586 "${1:-5793}") lines='^$' files='cksum array'
}
narrow_tiles() { tiles 64; }

# The norm of a file's doubles from an offset on, which neither rounding nor the signs of eigenvectors change.
norm() { od -An -v -tf8 -w8 "-j$2" "$1" | awk '{ sum += $1 * $1 } END { printf "%.6e\n", sqrt(sum) }'; }

fresh() { cd "$work" && rm -rf run saved events output && cp -r input run && cd run; }
results() { grep -Eo "$lines" ../output || true; eval "$files"; }
launch() { "$@" "${command[@]}" >>../output 2>../messages </dev/null; }
protected() { launch "$ftrma" run -n 2 --events ../events "$@" --; }
count() { grep -c "\"event\":\"$1\"" ../events 2>/dev/null || true; }

check() {
    # A rollback prints lines again if their timings differ, and says so.
    local repeats=0
    grep -q 'prints other lines' ../messages && repeats=1
    diff <(awk "!$repeats || !seen[\$0]++" ../expected) <(results | awk "!$repeats || !seen[\$0]++") >&2 ||
        fail "$code gives other results $1: $(cat ../messages)"
}

must() { "$@" || fail "$code has failed: $(cat ../messages)"; }
before_each_run() { fresh; }

# Waits while the job runs, until it has had so many events of a kind. False if it has ended.
await() {
    until (($(count "$1") + 0 >= $2)); do
        kill -0 "$job" 2>/dev/null || return 1
        sleep 0.02
    done
}

# Kills ranks in one run, each once the last has been recovered. Adds the recoveries to a file.
run_with_kills() {
    fresh
    protected --interval "$((span / 8))ms" &
    local job=$! made=0
    await checkpoint 1 || true
    while (($(wc -l <../recoveries) + made < kills && made < 4)); do
        sleep "$((RANDOM % (span / 4)))e-3"
        kill -KILL "$(jq -s "map(select(.event == \"started\" and .rank == $((RANDOM % 2))))[-1].pid" ../events)" 2>/dev/null || break
        await recovered $((++made)) || break
    done
    wait $job || fail "$code has failed after a kill: $(cat ../messages)"
    check "after kills"
    ((made > 0)) || fail "$code has ended before it could be killed"
    jq -c 'select(.event == "caught-up")' ../events >>../recoveries
}

stop_and_resume() {
    fresh
    protected --checkpoint-dir ../saved --time-limit "$((span / 4))ms" && fail "$code has ended before its time limit"
    protected --checkpoint-dir ../saved --resume || fail "$code does not resume: $(cat ../messages)"
    (($(count resumed) == 1)) || fail "$code has started afresh"
    check "after a resume"
}

(($# > 0)) || set -- nwchem gromacs openfoam espresso h5py coarrays tiles narrow_tiles
echo '| Code | mpirun, s | ftrma, times that | Recoveries | Median seconds of one |'
echo '|---|---|---|---|---|'
for code in "$@"; do
    cd "$work" && rm -rf input && mkdir input && cd input && : >../recoveries
    "$code" >../messages 2>&1 || fail "$code cannot be set up: $(cat ../messages)"
    fresh
    must launch mpirun -n 2
    results >../expected
    fresh
    must protected
    check "with no fault"
    span=$(jq -s 'map({(.event): .time}) | add | (.finished - .running) * 1e3 | round' ../events)
    grep warning ../messages && fail "$code gets a warning with no fault"
    if [[ $code != *tiles ]]; then
        while (($(wc -l <../recoveries) < kills)); do run_with_kills; done
        ((kills == 0)) || stop_and_resume
    fi
    enter theirs must launch mpirun -n 2
    enter ours must protected
    take_turns 5
    summary --arg code "$code" --slurpfile all "$work/recoveries" '
        "| \($code) | \(cost("theirs"; .wall) | rounded) | \(ratio("ours"; "theirs"; .wall) | rounded)"
        + " | \($all | group_by(.kind) | map("\(length) \(.[0].kind)") | join(", "))"
        + " | \($all | map(.lost_seconds) | sort | middle | rounded) |"'
    jq -r 'select(.kind != "local") | "\(.kind): \(.reason)"' "$work/recoveries" | sort | uniq -c >&2
done
