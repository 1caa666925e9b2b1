//! Free loops, and the messages that the layers are carried on, under random kills in the simulator.

use std::ops::Range;

use ftcore::messaging::{
    AccessHead, Block, Comm, Marks, Members, Mode, NumberType, ProcessState, ProgramKind, Refusal,
    Segment, StepId, Tag, Verb, Window,
};
use ftcore::sim::Sim;
use ftcore::{Buffer, Group, Job, Lock, Op, Options, Phase, Rank, Report, Result, Rung, Status};

fn seeds() -> impl Iterator<Item = u64> {
    let given = std::env::var("FTCORE_SEEDS").ok();
    let given = given.as_deref().and_then(|range| range.split_once(".."));
    let range: Range<u64> =
        given.map_or(0..60, |(first, end)| first.parse().unwrap()..end.parse().unwrap());
    // In the first, a checkpoint is complete before a replacement has said that it has caught up. In
    // the second, a rank is replayed from its own checkpoint, and then another from the start.
    range.chain([4905, 66987])
}

fn options(seed: u64) -> Options {
    let mut options = Options::new(2 + seed as usize % 4);
    let pick = |choices: &[&'static str], by: u64| choices[(seed / by) as usize % choices.len()];
    options.set("interval", pick(&["3", "7", "daly", "2ms", "1"], 1)).unwrap();
    options.set("protocol", pick(&["log", "log", "ml"], 20)).unwrap();
    options.set("log-budget", pick(&["1MiB", "16KiB"], 2)).unwrap();
    options.set("spares", "3").unwrap();
    options
}

/// Runs each seed with kills. Returns how many of the single kills were recovered from, and how many
/// of those locally.
fn campaign(
    kind: ProgramKind,
    program: impl Fn(&mut Job) -> Result<()>,
    check: impl Fn(&Report),
) -> (usize, usize) {
    let (mut recovered, mut local) = (0, 0);
    for seed in seeds() {
        let (kills, mut options) = (1 + usize::from(seed % 3 == 0), options(seed));
        options.log_budget.take_if(|_| kind == ProgramKind::Unmarked);
        let report = Sim::new(options)
            .carrying(kind)
            .seed(seed)
            .chunk(128)
            .random_kills(kills)
            .run(&program);
        if kills > 1 && report.status == Status::Lost {
            assert!(report.error.as_ref().unwrap().contains("parity"), "seed {seed}: {report:?}");
            continue;
        }
        assert_eq!(
            (report.status, report.verified),
            (Status::Done, Some(true)),
            "seed {seed}: {report:?}"
        );
        for reason in report.recoveries.iter().filter_map(|recovery| recovery.reason.as_ref()) {
            let is_a_fault = ["determin", "stalled", "missing", "replay failed"]
                .iter()
                .any(|word| reason.contains(word));
            assert!(!is_a_fault, "seed {seed}: {reason}");
        }
        check(&report);
        let first = report.recoveries.first().filter(|_| kills == 1);
        recovered += usize::from(first.is_some());
        local += usize::from(first.is_some_and(|recovery| recovery.kind == Rung::Local));
    }
    (recovered, local)
}

fn assert_mostly_local((recovered, local): (usize, usize)) {
    assert!(recovered > 0 && 2 * local > recovered, "{local} of {recovered} were local");
}

/// Each rank has a count of its own, and adds to counters by atomics and under locks.
fn counters(job: &mut Job) -> Result<()> {
    let (atomic, locked) = (job.window::<u64>("atomic", 1)?, job.window::<u64>("locked", 1)?);
    let (tickets, ranks) = (job.value("tickets", 0_u64)?, job.ranks() as u64);
    let count_of = |rank: u64| 6 + 5 * rank;
    job.free_phases(count_of(job.rank().index() as u64), |step| match step.phase() {
        Phase::Step(index) => {
            if index == 0 {
                step.lock_all(&atomic)?;
            }
            let ticket = step.fetch_and_op(&atomic, Rank::new(0), 0, 1, Op::Sum)?;
            let home = Rank::new((index % ranks) as usize);
            step.lock(&locked, home, Lock::Exclusive)?;
            let old = step.get(&locked, home, 0, 1)?;
            step.flush_all()?;
            step.put(&locked, home, 0, &[step.take(old)?[0] + 1])?;
            step.unlock(&locked, home)?;
            *step.local_mut(&tickets)? += step.take(ticket)?[0];
            step.print(format_args!("{} {index}", step.rank()));
            if index + 1 == count_of(step.rank().index() as u64) {
                step.unlock_all(&atomic)?;
            }
            Ok(())
        }
        Phase::Finish => {
            let mut sums = [*step.local(&tickets)?, step.local(&locked)?[0]];
            step.all_reduce(&Group::all(), &mut sums, Op::Sum)?;
            let all: u64 = (0..ranks).map(count_of).sum();
            step.verify(sums == [all * (all - 1) / 2, all], "an increment was lost or doubled");
            step.result("all", all);
            Ok(())
        }
        _ => Ok(()),
    })
}

#[test]
fn a_free_loop_loses_no_increment_and_prints_each_line_once() {
    assert_mostly_local(campaign(ProgramKind::Native, counters, |report| {
        let lines: std::collections::BTreeSet<_> = report.output.iter().collect();
        assert_eq!(
            (lines.len(), report.output.len().into()),
            (report.output.len(), report.result["all"].clone())
        );
    }));
}

#[test]
fn a_free_loop_is_never_cut_inside_a_collective() {
    let program = |job: &mut Job| {
        let sum = job.value("sum", 0_u64)?;
        job.free_loop(20, |step| {
            let mut value = [step.index()];
            step.broadcast(&Group::all(), Rank::new(0), &mut value)?;
            *step.local_mut(&sum)? += value[0];
            step.verify(
                *step.local(&sum)? == step.index() * (step.index() + 1) / 2,
                "a broadcast was lost",
            );
            Ok(())
        })
    };
    assert_mostly_local(campaign(ProgramKind::Native, program, |_| {}));
}

#[test]
fn a_checkpoint_that_cannot_gather_every_rank_is_put_off() {
    let mut options = Options::new(2);
    options.set("interval", "2").unwrap();
    let report = Sim::new(options).run(|job| {
        let (flag, setter) = (job.window::<u64>("flag", 1)?, Rank::new(0));
        job.free_loop(if job.rank() == setter { 8 } else { 1 }, |step| {
            while step.rank() != setter && step.local(&flag)?[0] == 0 {
                step.now()?;
            }
            if step.index() == 7 {
                step.put(&flag, Rank::new(1), 0, &[1])?;
            }
            Ok(())
        })
    });
    assert_eq!(report.status, Status::Done, "{report:?}");
    assert!(report.warnings.iter().any(|warning| warning.contains("put off")), "{report:?}");
}

struct Nothing;

impl ProcessState for Nothing {
    fn begin(&mut self, _: Rank, _: Option<&[u8]>, _: bool) -> Result<(), Refusal> {
        Ok(())
    }

    fn flush(&mut self) {}

    fn save(&mut self) -> Vec<u8> {
        Vec::new()
    }

    fn restore(&mut self) -> Result<(), String> {
        Ok(())
    }

    fn enter(&mut self, _: StepId) -> Result<()> {
        Ok(())
    }
}

fn number(bytes: &[u8]) -> u64 {
    u64::from_ne_bytes(*bytes.first_chunk().unwrap())
}

fn add(left: &[u8], right: &mut [u8]) {
    right.copy_from_slice(&(number(left) + number(right)).to_ne_bytes());
}

/// Wildcards, polls, synchronous and long messages, some of which cross a mark; collectives in the
/// background; and atomics. Its communicator and its window come from a set-up that communicates.
fn messages(job: &mut Job, is_marked: bool) -> Result<()> {
    const ROUNDS: u64 = 12;
    let mut marks = Marks::begin(job, &mut Nothing)?;
    let endpoint = marks.endpoint().clone();
    let (own, ranks) = (endpoint.rank().index(), endpoint.ranks());
    let (left, right) = (Rank::new((own + ranks - 1) % ranks), Rank::new((own + 1) % ranks));
    let mut counter = Box::new(0_u64);
    let call = endpoint.call("set-up");
    let comm =
        Comm::new(endpoint.clone(), 1, Members::new((0..ranks).map(Rank::new)), None).duplicate();
    let all = endpoint.block_on(comm.collective().all_gather(&vec![own as u8; own])).concat().len()
        as u64;
    let base = (&raw mut *counter) as usize;
    let window = Window::new(&comm, (base, 8), |_, new, old| add(new, old));
    // SAFETY: the counter outlives the window's use, and is read only after a fence.
    unsafe { window.attach(Segment { address: base, len: 8 }) };
    window.fence();
    drop(call);

    let send = |to, tag, bytes: &[u8], mode| {
        endpoint.send(to, (comm.context, Tag(tag)), [bytes, &[]], mode)
    };
    let mut state = [0_u64; 3];
    while state[0] < ROUNDS {
        if is_marked {
            marks.mark(&mut [Buffer::new("state", &mut state)], &mut Nothing);
        }
        let [round, gathered, passed] = &mut state;
        let call = endpoint.call("a round");
        let (on, mut bytes) = (comm.clone(), (*round + all).to_ne_bytes());
        let sum = endpoint.spawn(async move {
            let add = NumberType::U64.kernel(Op::Sum).unwrap();
            on.collective().all_reduce(None, &mut bytes, &add).await;
            bytes
        });
        if own == 0 {
            for _ in 1..ranks {
                let receive = endpoint.post(comm.context, None, Some(Tag(*round as i64)));
                *gathered += number(&endpoint.block_on(receive.finish_whole(&endpoint)));
            }
        } else {
            let long = round.to_ne_bytes().repeat(40);
            endpoint.block_on(
                send(Rank::new(0), *round as i64, &long, Mode::Synchronous).finish(&endpoint),
            );
        }
        if *round > 0 {
            *passed += number(&endpoint.block_on(
                endpoint.post(comm.context, Some(left), Some(Tag(99))).finish_whole(&endpoint),
            ));
        }
        let _ = send(right, 99, &round.to_ne_bytes(), Mode::Buffered);
        let head = AccessHead::new(Verb::ACCUMULATE, 0, 0, 1);
        window.lock(right.index(), Some(true));
        window.access(
            right.index(),
            (head, &[Block { offset: 0, len: 8 }]),
            &1_u64.to_ne_bytes(),
            None,
        );
        window.unlock(&[right.index()]);
        drop(call);
        let sum =
            std::iter::repeat_with(|| (endpoint.call("a test"), endpoint.test(|| sum.take())).1)
                .flatten()
                .next();
        marks
            .step()
            .unwrap()
            .verify(number(&sum.unwrap()) == (*round + all) * ranks as u64, "a wrong sum");
        *round += 1;
    }
    let call = endpoint.call("the end");
    window.free();
    drop(call);
    let triangle = |rounds: u64| rounds * (rounds - 1) / 2;
    let gathered = triangle(ROUNDS) * (ranks as u64 - 1) * u64::from(own == 0);
    let is_right = (state, *counter) == ([ROUNDS, gathered, triangle(ROUNDS - 1)], ROUNDS);
    marks.step().unwrap().verify(is_right, format!("{state:?} and {counter}"));
    marks.finish("the finish");
    Ok(())
}

#[test]
fn an_unmarked_program_is_replayed_from_its_start() {
    assert_mostly_local(campaign(ProgramKind::Unmarked, |job| messages(job, false), |_| {}));
}

#[test]
fn a_marked_program_plays_its_set_up_back_and_goes_on_from_a_checkpoint() {
    assert_mostly_local(campaign(ProgramKind::Marked, |job| messages(job, true), |_| {}));
}
