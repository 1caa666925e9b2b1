//! `ftrma compare` and `ftrma report`, over real jobs.

mod harness;

use std::fs;
use std::io::Write;
use std::path::Path;

use harness::{
    Outcome, Program, Running, await_some, be_program, first_time, job_file, plain, signal,
};
use serde_json::Value;

const TINY: &str = "dht --inserts 4000";

fn run(arguments: &str) -> Outcome {
    plain(arguments.split_whitespace())
}

fn kept(out: &Path) -> Vec<String> {
    let entries = fs::read_dir(out.join("runs")).into_iter().flatten().flatten();
    let names = entries.map(|entry| entry.file_name().into_string().unwrap());
    names.filter(|name| name.ends_with(".json")).collect()
}

fn rows(outcome: &Outcome) -> &[Value] {
    outcome.report["studies"][0]["rows"].as_array().unwrap()
}

#[test]
fn an_interrupted_sweep_goes_on_and_merges_with_another() {
    let directory = tempfile::tempdir().unwrap();
    let (out, at) = (directory.path().join("a"), directory.path().display());
    let sweep = format!("compare {TINY} --protocols log --repeats 1 --out {at}/a --json");
    let first = Running::spawn(|command, _| {
        command.args(sweep.split_whitespace());
    });
    await_some("a kept run", || kept(&out).pop());
    signal(first.pid(), libc::SIGTERM);
    first.finish().fails(75, "the same command goes on");
    let before = kept(&out);

    let whole = run(&sweep).ok();
    assert_eq!(kept(&out).len(), 3);
    assert!(before.iter().all(|name| kept(&out).contains(name)));
    let [clean, killed] = rows(&whole) else { panic!("{}", whole.stdout) };
    assert!(clean["slowdown"].is_null() && clean["few_checkpoints"] == true);
    assert!(
        killed["recovery_kinds"][0] == "local" && killed["steps_repeated"].as_f64() > Some(0.0)
    );

    run(&format!("compare {TINY} --protocols none --engines messages --repeats 1 --out {at}/b"))
        .ok();
    let outputs = format!("--json --csv {at}/r.csv --html {at}/r.html --svg {at}/svg");
    let merged = run(&format!("report {at}/a {at}/b {at}/a {outputs}")).ok();
    let [none, log, _] = rows(&merged) else { panic!("{}", merged.stdout) };
    let ratio = log["seconds"].as_f64().unwrap() / none["seconds"].as_f64().unwrap();
    assert_eq!(log["slowdown"], ratio - 1.0);
    assert!(log["within_noise"] == true && log["times"] == clean["times"]);
    let read = |name| fs::read_to_string(directory.path().join(name)).unwrap();
    assert_eq!(read("r.csv").lines().count(), 4);
    assert!(read("r.html").contains(killed["command"].as_str().unwrap()));
    let timeline = read("svg/1-dht-timeline-1-log.svg");
    assert!(
        ["being restored", "replaying", "waiting"].iter().all(|state| timeline.contains(state))
    );
    assert!(killed["lost_seconds"].as_f64() > Some(0.0) && clean["lost_seconds"].is_null());
}

fn kept_runs(out: &Path) -> Vec<(std::path::PathBuf, Value)> {
    let paths = kept(out).into_iter().map(|name| out.join("runs").join(name));
    paths
        .map(|path| (path.clone(), serde_json::from_slice(&fs::read(path).unwrap()).unwrap()))
        .collect()
}

#[test]
fn protocols_meet_the_same_failures_and_the_baseline_writes_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let at = directory.path().display();
    run(&format!(
        "compare fft3d --size 16x16x16 --iterations 50 --protocols none,checkpoint,log --repeats 2 \
         --engines messages --checkpoint-dir {at}/disk --disk-interval 20 --out {at}"
    ))
    .ok();
    let mut kills = Vec::new();
    for (_, run) in kept_runs(directory.path()) {
        let protocol = run["report"]["protocol"].as_str().unwrap().to_owned();
        assert_eq!(run["report"]["checkpoints"]["disk"] == 0, protocol == "none", "{run}");
        let kill = run["command"].as_str().unwrap().split_once("--kill ");
        kills.extend(kill.map(|(_, kill)| format!("{} {protocol} {kill}", run["repeat"])));
    }
    kills.sort();
    assert_eq!(kills, ["1 checkpoint 1@25", "1 log 1@25", "2 checkpoint 1@21", "2 log 1@21"]);
}

#[test]
fn each_timed_run_follows_an_untimed_one_of_its_own_case() {
    be_program(|job| {
        if job.rank().index() == 0 {
            let mut order =
                fs::File::options().append(true).create(true).open(job_file("order"))?;
            writeln!(order, "{}", job.protocol())?;
        }
        job.steps(2, |_| Ok(()))
    });
    let directory = tempfile::tempdir().unwrap();
    let compare = "compare --protocols none,checkpoint,log --engines messages --no-failures --repeats 2 \
                   --files leave --json --";
    let job = Running::spawn(|command, _| {
        command.args(compare.split_whitespace()).arg(std::env::current_exe().unwrap());
        command.args(["--exact", "each_timed_run_follows_an_untimed_one_of_its_own_case"]);
        command.env("TEST_DIRECTORY", directory.path());
    });
    let outcome = job.finish().ok();
    let order = fs::read_to_string(directory.path().join("order")).unwrap();
    let order: Vec<_> = order.lines().collect();
    // The trials, and two rounds.
    assert_eq!(order.len(), 3 + 2 * 6, "{order:?}");
    for round in order[3..].chunks(6) {
        let mut turns = Vec::from_iter(round.chunks(2));
        turns.sort();
        assert_eq!(turns, [["checkpoint"; 2], ["log"; 2], ["none"; 2]], "{order:?}");
    }
    for row in rows(&outcome) {
        assert!(
            row["times"].as_array().unwrap().len() == 2 && row["cold_seconds"].is_f64(),
            "{row}"
        );
    }
}

#[test]
fn an_unmarked_program_is_killed_by_the_clock_and_not_at_its_first_image() {
    let program = Program::compile("apps/tests/c/polls.c");
    let compare = "compare --protocols log --engines messages --repeats 1 --json --";
    let outcome = run(&format!("{compare} {} 2000", program.path().display())).ok();
    let command = rows(&outcome)[1]["command"].as_str().unwrap();
    let kill = command.split_once("--kill 1@").unwrap().1;
    // Half of the 400 ms that it sleeps.
    assert!(kill.split_once("us ").unwrap().0.parse::<u64>().unwrap() >= 200_000, "{command}");
}

#[test]
fn an_untimed_run_with_a_wrong_result_is_reported_and_not_timed() {
    be_program(|job| {
        let mut is_wrong = false;
        job.steps(4, |step| {
            // Only the first replacement of the whole comparison finds its predecessor's note.
            if step.rank().index() == 1 && step.index() == 0 {
                let note = job_file(&std::env::var("FTCORE_JOB").unwrap().replace('/', "-"));
                is_wrong = fs::File::create_new(note).is_err() && first_time("wrong");
            }
            step.digest(step.index(), &[u64::from(is_wrong)]);
            Ok(())
        })
    });
    let compare = "compare --protocols checkpoint --engines messages --repeats 1 --kill 1@2 --files leave --json --";
    let test = "an_untimed_run_with_a_wrong_result_is_reported_and_not_timed";
    let program = std::env::current_exe().unwrap();
    let words = compare.split_whitespace().chain([program.to_str().unwrap(), "--exact", test]);
    let outcome = plain(words).fails(1, "its result is not the clean run's");
    assert_eq!(outcome.report["failures"].as_array().unwrap().len(), 1);
    assert_eq!(rows(&outcome)[1]["times"].as_array().unwrap().len(), 1);
}

#[test]
fn the_table_fits_a_terminal_however_long_its_cases_are() {
    let directory = tempfile::tempdir().unwrap();
    let at = directory.path().display();
    let cases = "--protocols none,log-puts --engines messages --interval 1000 --parity 1 --log-budget 64MiB --kill 1@2";
    let table = run(&format!("compare {TINY} {cases} --repeats 1 --out {at}")).ok().stdout;
    assert!(table.lines().all(|line| line.chars().count() <= 120), "{table}");
    assert!(table.contains("kill 1@2") && !table.contains("ckpts"), "{table}");
    let wide = run(&format!("report {at} --wide")).ok().stdout;
    assert!(
        wide.contains("log-puts, interval 1000, parity 1, log-budget 64MiB + kill 1@2"),
        "{wide}"
    );
    assert!(wide.contains("ckpts") && wide.contains("redone"), "{wide}");
}

#[test]
fn overheads_of_the_timed_part_stand_beside_the_commands_and_the_published_ones() {
    let directory = tempfile::tempdir().unwrap();
    let at = directory.path().display();
    run(&format!("compare {TINY} --protocols none,log,ml --engines messages --no-failures --repeats 1 --out {at}")).ok();
    for (path, mut run) in kept_runs(directory.path()) {
        fs::remove_file(&path).unwrap();
        let times = match run["report"]["protocol"].as_str().unwrap() {
            _ if run["repeat"] == 0 => continue,
            "none" => [(4.0, 8.0), (2.0, 4.0), (9.0, 10.0)],
            "log" => [(6.0, 10.0), (4.0, 6.0), (9.0, 11.0)],
            _ => [(8.0, 12.0), (3.0, 5.0), (9.0, 13.0)],
        };
        for (repeat, (timed, wall)) in (1..).zip(times) {
            run["repeat"] = repeat.into();
            (run["report"]["seconds"], run["report"]["wall_seconds"]) = (timed.into(), wall.into());
            fs::write(path.with_extension(format!("{repeat}.json")), run.to_string()).unwrap();
        }
    }
    for (flag, overheads, answer) in [
        (
            "",
            [0.5, 0.25],
            "log costs least: +50.0% on the timed part and +25.0% on the whole command",
        ),
        (
            "--best",
            [1.0, 0.5],
            "ml costs least: +50.0% on the timed part and +25.0% on the whole command",
        ),
    ] {
        let outcome = run(&format!("report {at} --json --html {at}/page.html {flag}")).ok();
        let log = &rows(&outcome)[1];
        assert_eq!(
            [&log["timed_slowdown"], &log["slowdown"]].map(Value::as_f64),
            overheads.map(Some)
        );
        let page = fs::read_to_string(directory.path().join("page.html")).unwrap();
        let parts = [
            answer,
            "Overhead by protocol",
            "<td>33%</td>",
            "RDMA hardware at scale",
            "Every case",
        ];
        let places = parts.map(|part| page.find(part).unwrap_or_else(|| panic!("no {part:?}")));
        assert!(places.is_sorted(), "{places:?}");
    }
}

#[test]
fn rows_are_compared_by_the_wall_clock_and_name_their_ties() {
    let directory = tempfile::tempdir().unwrap();
    let at = directory.path().display();
    let cases = "--protocols none,checkpoint,log --engines messages --no-failures --repeats 1";
    run(&format!("compare {TINY} {cases} --out {at}")).ok();
    // Five repeats of each real run with known times, whose timed parts are all alike.
    for (path, mut run) in kept_runs(directory.path()) {
        fs::remove_file(&path).unwrap();
        let least = match run["report"]["protocol"].as_str().unwrap() {
            _ if run["repeat"] == 0 => continue,
            "none" => 7.0,
            "checkpoint" => 17.0,
            _ => 17.5,
        };
        for repeat in 1..=5 {
            run["repeat"] = repeat.into();
            run["report"]["wall_seconds"] = (least + f64::from(repeat)).into();
            run["report"]["seconds"] = 2.0.into();
            fs::write(path.with_extension(format!("{repeat}.json")), run.to_string()).unwrap();
        }
    }
    let outcome = run(&format!("report {at} --json")).ok();
    let [none, checkpoint, log] = rows(&outcome) else { panic!("{}", outcome.stdout) };
    assert!(checkpoint["seconds"] == 20.0 && checkpoint["timed_seconds"] == 2.0);
    assert!(checkpoint["slowdown"] == 1.0 && checkpoint["within_noise"] == false);
    let ties = [none, checkpoint, log].map(|row| row["ties"].to_string());
    assert_eq!(ties, ["[]", "[3]", "[2]"]);
}

#[test]
fn slowdown_is_against_the_faster_engine() {
    let outcome = run(&format!("compare {TINY} --protocols none --repeats 1 --json")).ok();
    let [messages, windows] = rows(&outcome) else { panic!("{}", outcome.stdout) };
    assert!(messages["engine"] == "messages" && windows["engine"] == "windows");
    let slowdowns = [messages, windows].map(|row| row["slowdown"].as_f64().unwrap());
    assert!(slowdowns.contains(&0.0) && slowdowns[0] + slowdowns[1] > 0.0, "{slowdowns:?}");
}

#[test]
fn a_programs_text_stays_text_and_its_failure_is_reported() {
    be_program(|job| job.steps(4, |_| Ok(())));
    let directory = tempfile::tempdir().unwrap();
    let page = directory.path().join("page.html");
    let compare = format!(
        "compare --protocols checkpoint --engines messages --repeats 1 --kill 0@9 --html {} --",
        page.display()
    );
    let program = std::env::current_exe().unwrap();
    let test = "a_programs_text_stays_text_and_its_failure_is_reported";
    let words = [program.to_str().unwrap(), "--exact", test, "<script>"];
    let outcome = plain(compare.split_whitespace().chain(words)).fails(1, "--kill 0@9");
    assert!(outcome.stdout.contains("checkpoint") && !outcome.stdout.contains("+ kill"));
    let page = fs::read_to_string(page).unwrap();
    assert!(page.contains("Runs that failed") && page.contains("&lt;script&gt;"));
    assert!(!page.contains("<script"));
}

#[test]
fn a_dry_run_shows_a_sweep_that_this_machine_could_not_hold() {
    let sweep =
        "--protocols none,ml --ranks 64,512 --log-budget 1G,2G --repeats 10 --engines messages";
    let report =
        run(&format!("compare fft3d --class D {sweep} --weak --dry-run --json")).ok().report;
    // For each size: none, and ml at two budgets without and with a failure.
    assert_eq!(report["runs"], 2 * (3 + 5 * 10));
    assert_eq!(report["untimed_runs"], 2 * 5 * 10);
    assert_eq!(report["slots"], 512 + 2);
    assert!(report["memory_bytes"].as_u64() > Some(16 << 34));
    let largest = &report["cases"][9]["case"]["workload"]["flags"];
    assert_eq!(*largest, serde_json::json!(["--iterations", "25", "--size", "2048x2048x4096"]));
}

#[test]
fn only_the_protocols_that_apply_are_run() {
    let table = |app| run(&format!("compare --dry-run {app}")).ok().stdout;
    assert!(table("pcg --poisson 8").contains("abft + kill"));
    assert!(!table("dht").contains("abft") && !table("-- true").contains("abft"));
    assert!(table("dht").contains("checkpoint on windows") && !table("dht").contains("log on"));
    assert!(!table("dht --no-failures").contains("kill"));
}

#[test]
fn bad_flags_are_refused_before_anything_runs() {
    for (arguments, words) in [
        ("compare", "expected either fft3d"),
        ("compare lu", "expected either fft3d"),
        ("compare dht --protocols abft", "no checksums"),
        ("compare dht --interval 5,soon", "--interval soon"),
        ("compare dht --colour red", "--colour"),
        ("compare dht --events x", "for a single job"),
        ("compare dht --weak", "--weak needs --inserts"),
        ("compare dht --html /no/such/page.html", "a directory that exists"),
        ("compare -- ./no-such-program", "no such program"),
        ("report src", "not a directory of `compare --out`"),
    ] {
        run(arguments).fails(2, words);
    }
}
