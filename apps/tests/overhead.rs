//! What protection may cost, and what a recovery reports of its own cost.

mod harness;

use ftcore::{Job, Rank, Result};
use harness::{be_program, ftrma, own, plain};

/// Does nothing but send, so logging is most of its cost.
fn flood(job: &mut Job) -> Result<()> {
    const WORDS: usize = 1 << 20;
    let inbox = job.scratch::<u64>("inbox", WORDS)?;
    // Its default log budget is then too large to matter.
    job.array::<u8>("ballast", 128 << 20)?;
    let other = Rank::new(1 - job.rank().index());
    job.steps(60, |step| {
        let index = step.index();
        step.put_with(&inbox, other, 0, WORDS, |_, piece| piece.fill(index))?;
        step.close()?;
        step.digest(index, &step.local(&inbox)?[..8]);
        Ok(())
    })
}

#[test]
fn logging_that_costs_too_much_ends_and_a_loss_is_then_rolled_back() {
    be_program(flood);
    let logged = own("-n 2 --protocol log --kill 1@59").ok();
    assert_eq!((logged.kinds(), logged.report["protocol"].as_str()), (vec!["local"], Some("log")));
    assert!(logged.report.get("logged_until_step").is_none());

    let limited = own("-n 2 --max-overhead 0% --kill 1@59").ok().recovered(&logged, &["rollback"]);
    assert_eq!(limited.report["protocol"], "checkpoint");
    assert!(limited.report["logged_until_step"].as_u64().is_some_and(|step| step < 59));
    assert!(limited.stderr.contains("a lost rank means a rollback"), "{}", limited.stderr);
    for run in [logged, limited] {
        assert!(run.report["recoveries"][0]["wasted_cpu_seconds"].as_f64() > Some(0.0));
    }
}

#[test]
fn a_comparison_names_the_protocol_that_took_over() {
    be_program(flood);
    let program = std::env::current_exe().unwrap();
    let compare = "compare --protocols log --max-overhead 0% --no-failures --repeats 1 --";
    let test = "a_comparison_names_the_protocol_that_took_over";
    let words = compare.split_whitespace().chain([program.to_str().unwrap(), "--exact", test]);
    let table = plain(words).ok().stdout;
    assert!(table.contains("1  log then checkpoint  "), "{table}");
}

#[test]
fn the_limit_holds_only_where_no_flag_has_chosen_the_protection() {
    let first_line = |flags| ftrma(&format!("fft3d --class S {flags}")).verified().stderr;
    assert!(first_line("").contains("at most 10%"));
    assert!(first_line("--interval 2 --max-overhead 2.5").contains("at most 2.5%"));
    for flags in ["--protocol log", "--interval daly", "--log-budget 1G"] {
        assert!(!first_line(flags).contains("at most"), "{flags}");
    }
    ftrma("fft3d --max-overhead ten").fails(2, "expected a percentage");
}
