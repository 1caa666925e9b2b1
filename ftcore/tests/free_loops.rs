//! Free loops, and the messages that the layers are carried on, under random kills in the simulator.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ops::Range;
use std::ptr::NonNull;
use std::rc::Rc;

use ftcore::messaging::{
    AccessBuffers, Arithmetic, Comm, Endpoint, Imager, LockChange, Marks, Members, Mode,
    NumberType, ProcessState, ProgramKind, Refusal, Segment, StepId, Stopper, Tag, Verb, Window,
    WindowPart,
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
    sim: impl Fn(Options) -> Sim,
    program: impl Fn(&mut Job) -> Result<()>,
    check: impl Fn(&Report),
) -> (usize, usize) {
    let (mut recovered, mut local) = (0, 0);
    for seed in seeds() {
        let kills = 1 + usize::from(seed % 3 == 0);
        let report = sim(options(seed)).seed(seed).chunk(128).random_kills(kills).run(&program);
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
    assert_mostly_local(campaign(Sim::new, counters, |report| {
        let lines: BTreeSet<_> = report.output.iter().collect();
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
    assert_mostly_local(campaign(Sim::new, program, |_| {}));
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
    assert!(report.warnings.iter().any(|warning| warning.contains("postponed")), "{report:?}");
}

struct Nothing;

impl ProcessState for Nothing {
    fn imager(&self) -> Option<Rc<dyn Imager>> {
        None
    }

    fn begin(&mut self, _: Rank, _: Option<&[u8]>) -> Result<(), Refusal> {
        Ok(())
    }

    fn flush(&mut self) {}

    fn save(&mut self, _: Option<Vec<Range<usize>>>) -> Vec<u8> {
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

fn sum_by(verb: Verb) -> (Verb, Arithmetic) {
    (verb, Arithmetic::of::<u64>(Op::Sum).unwrap())
}

/// Stands in for a layer.
struct Layer<'job> {
    marks: RefCell<Marks<'job>>,
    kind: Kind,
    /// How many steps have ended at a stop.
    steps: Cell<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Unmarked,
    /// It has no marks, and stops inside its calls.
    Stopping,
    Marked,
}

impl Stopper for Layer<'_> {
    fn can_stop(&self) -> bool {
        true
    }

    fn stop(&self) -> bool {
        let has_ended = self.marks.borrow_mut().stop(&mut Nothing);
        self.steps.update(|steps| steps + u64::from(has_ended));
        has_ended
    }
}

impl Layer<'_> {
    /// `program` returns what it has found wrong.
    fn run(job: &mut Job, kind: Kind, program: fn(&Layer) -> Option<String>) -> Result<()> {
        let marks = Marks::begin(job, &mut Nothing)?.into();
        let layer = Layer { marks, kind, steps: Cell::new(0) };
        let wrong = match kind {
            Kind::Stopping => layer.endpoint().with_stops(&layer, || program(&layer)),
            _ => program(&layer),
        };
        let mut marks = layer.marks.into_inner();
        let step = marks.step().unwrap();
        step.verify(wrong.is_none(), wrong.unwrap_or_default());
        step.verify(kind != Kind::Stopping || layer.steps.get() > 0, "no step has ended at a stop");
        marks.finish("the finish");
        Ok(())
    }

    fn endpoint(&self) -> Rc<Endpoint> {
        self.marks.borrow().endpoint().clone()
    }

    /// The top of the loop. One rank's wish for a checkpoint finds the others anywhere, mostly in a wait.
    fn begin_round(&self, state: &mut [u64]) {
        let endpoint = self.endpoint();
        let is_own_turn = state[0] as usize % endpoint.ranks() == endpoint.rank().index();
        match self.kind {
            Kind::Marked => {
                self.marks.borrow_mut().mark(&mut [Buffer::new("state", state)], &mut Nothing)
            }
            Kind::Stopping if is_own_turn => endpoint.wish_for_checkpoint(),
            _ => {}
        }
    }
}

fn on_layer(kind: Kind, program: fn(&Layer) -> Option<String>) -> (usize, usize) {
    let sim = |mut options: Options| {
        // With no image, nothing could make room in a log.
        options.log_budget.take_if(|_| kind != Kind::Marked);
        match kind {
            Kind::Unmarked => Sim::new(options).carrying(ProgramKind::Unmarked),
            Kind::Stopping => Sim::new(options).stopping(),
            Kind::Marked => Sim::new(options).carrying(ProgramKind::Marked),
        }
    };
    campaign(sim, |job| Layer::run(job, kind, program), |_| {})
}

/// Wildcards, polls, synchronous and long messages, some of which cross a mark; collectives in the
/// background; and atomics. Its communicator and its window come from a set-up that communicates.
fn messages(layer: &Layer) -> Option<String> {
    const ROUNDS: u64 = 12;
    let endpoint = layer.endpoint();
    let (own, ranks) = (endpoint.rank().index(), endpoint.ranks());
    let (left, right) = (Rank::new((own + ranks - 1) % ranks), Rank::new((own + 1) % ranks));
    let mut counter = Box::new(0_u64);
    let call = endpoint.call("set-up");
    let comm =
        Comm::new(endpoint.clone(), 1, Members::new((0..ranks).map(Rank::new)), None).duplicate();
    let all = endpoint.block_on(comm.collective().all_gather(&vec![own as u8; own])).concat().len()
        as u64;
    let base = (&raw mut *counter) as usize;
    // SAFETY: the counter outlives the window's use, and is read only after a fence.
    let part = unsafe { WindowPart::over(&comm, Segment { address: base, len: 8 }) };
    let window = Window::new(&comm, part, 8);
    drop(call);

    let send = |to, tag, bytes: &[u8], mode| {
        endpoint.send(to, (comm.context, Tag(tag)), [bytes, &[]], mode)
    };
    let mut state = [0_u64; 3];
    while state[0] < ROUNDS {
        layer.begin_round(&mut state);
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
        window.lock(right.index(), LockChange::EXCLUDE);
        let one = 1_u64.to_ne_bytes();
        window.access(
            right.index(),
            sum_by(Verb::ACCUMULATE),
            (0, 8),
            AccessBuffers::sending(&one),
        );
        window.unlock(right.index());
        drop(call);
        let sum =
            std::iter::repeat_with(|| (endpoint.call("a test"), endpoint.test(|| sum.take())).1)
                .flatten()
                .next();
        if number(&sum.unwrap()) != (*round + all) * ranks as u64 {
            return Some("a wrong sum".into());
        }
        *round += 1;
    }
    let call = endpoint.call("the end");
    window.free();
    drop(call);
    let triangle = |rounds: u64| rounds * (rounds - 1) / 2;
    let gathered = triangle(ROUNDS) * (ranks as u64 - 1) * u64::from(own == 0);
    let is_right = (state, *counter) == ([ROUNDS, gathered, triangle(ROUNDS - 1)], ROUNDS);
    (!is_right).then(|| format!("{state:?} and {counter}"))
}

#[test]
fn an_unmarked_program_is_replayed_from_its_start() {
    assert_mostly_local(on_layer(Kind::Unmarked, messages));
}

#[test]
fn a_replay_stops_inside_the_waits_that_the_first_run_did() {
    assert_mostly_local(on_layer(Kind::Stopping, messages));
}

#[test]
fn a_marked_program_goes_on_from_its_buffers() {
    assert!(on_layer(Kind::Marked, messages).0 > 0);
}

/// A window of words, as an MPI program uses it. Each method is one call, or a plain load or store.
struct Words {
    window: Window,
    address: usize,
    _memory: Vec<u64>,
}

impl Words {
    /// One that is not `allocated` is in the program's memory, and is never accessed directly.
    fn new(comm: &Comm, len: usize, is_allocated: bool) -> Self {
        let (_call, mut memory) = (comm.endpoint.call("a window"), vec![0_u64; len]);
        let own = Segment { address: memory.as_mut_ptr() as usize, len: 8 * len };
        let part = match is_allocated {
            true => WindowPart::allocate(comm, own.len).unwrap(),
            // SAFETY: the memory lasts as long as the window, and is used only by `load` and `store`.
            false => unsafe { WindowPart::over(comm, own) },
        };
        Self { address: part.address(), window: Window::new(comm, part, 8), _memory: memory }
    }

    fn call<T>(&self, work: impl FnOnce(&Window) -> T) -> T {
        let _call = self.window.comm.endpoint.call("a one-sided call");
        work(&self.window)
    }

    fn load(&self, word: usize) -> u64 {
        // SAFETY: the word is in the window, and all ranks run on one thread.
        unsafe { (self.address as *const u64).add(word).read_volatile() }
    }

    fn store(&self, word: usize, value: u64) {
        // SAFETY: as in `load`.
        unsafe { (self.address as *mut u64).add(word).write_volatile(value) }
    }

    fn send(&self, action: (Verb, Arithmetic), target: usize, word: usize, values: &[u64]) {
        let bytes = bytemuck::cast_slice(values);
        self.add(target, action, (8 * word, bytes.len()), AccessBuffers::sending(bytes));
    }

    /// As in MPI, an access to one word takes no call if it can do without.
    fn add(
        &self,
        target: usize,
        action: (Verb, Arithmetic),
        at: (usize, usize),
        buffers: AccessBuffers,
    ) {
        if !self.window.try_word(target, action, at, &buffers) {
            self.call(|it| it.access(target, action, at, buffers));
        }
    }

    fn put(&self, target: usize, word: usize, values: &[u64]) {
        self.send((Verb::PUT, Arithmetic::default()), target, word, values);
    }

    /// Adds 1 to each of `len` words, or only gets them. With `is_request` the access leaves first.
    fn fetch(&self, verb: Verb, at: (usize, usize), len: usize, is_request: bool) -> Vec<u64> {
        let (ones, mut old) = (vec![1_u64; len * verb.operands()], vec![0_u64; len]);
        let result = NonNull::from(bytemuck::cast_slice_mut(&mut old));
        // SAFETY: `old` is used only after the flush.
        let buffers = unsafe { AccessBuffers::fetching(bytemuck::cast_slice(&ones), result) };
        self.add(at.0, sum_by(verb), (8 * at.1, 8 * len), buffers);
        if is_request {
            self.call(|it| it.start_completion(at.0));
        }
        self.call(|it| it.flush_local(at.0));
        old
    }
}

/// Each way to synchronise, with plain loads and stores between: tickets under a lasting lock, a sum under
/// exclusive locks, halos between fences, flags that are awaited and polled, and a window that comes and goes.
fn windows(layer: &Layer) -> Option<String> {
    const ROUNDS: u64 = 10;
    let [tickets, flag, polled, data] = [0, 1, 2, 3];
    let endpoint = layer.endpoint();
    let (own, ranks) = (endpoint.rank().index(), endpoint.ranks());
    let (left, right) = ((own + ranks - 1) % ranks, (own + 1) % ranks);
    let comm = Comm::new(endpoint.clone(), 1, Members::new((0..ranks).map(Rank::new)), None);
    let [open, locked, halo] = [data + 12, 1, 2].map(|len| Words::new(&comm, len, true));
    let private = Words::new(&comm, 1, false);
    open.call(|it| it.lock_all(LockChange::SHARE));
    private.call(|it| it.lock_all(LockChange::NONE));
    let first = open.fetch(Verb::GET_ACCUMULATE, (0, tickets), 1, false)[0];

    let mut state = [0, first, 0];
    while state[0] < ROUNDS {
        layer.begin_round(&mut state);
        let [round, drawn, wrong] = &mut state;
        let mut expect = |holds: bool| *wrong += u64::from(!holds);
        *round += 1;
        for is_request in [false, true, false] {
            *drawn += open.fetch(Verb::GET_ACCUMULATE, (0, tickets), 1, is_request)[0];
        }
        private.send(sum_by(Verb::ACCUMULATE), right, 0, &[1]);

        let home = *round as usize % ranks;
        locked.call(|it| it.lock(home, LockChange::EXCLUDE));
        if home == own {
            locked.store(0, locked.load(0) + 1);
        } else {
            locked.put(home, 0, &[locked.fetch(Verb::GET, (home, 0), 1, false)[0] + 1]);
        }
        locked.call(|it| it.unlock(home));

        let len = if *round % 2 == 0 { 12 } else { 2 };
        open.put(right, data, &vec![*round; len]);
        open.put(right, flag, &[*round]);
        open.call(|it| it.flush(right));
        open.call(|_| endpoint.wait_for_window(|| (open.load(flag) == *round).then_some(())));
        expect((data..data + len).all(|word| open.load(word) == *round));
        open.put(left, polled, &[*round]);
        open.call(|it| it.flush(left));
        while open.fetch(Verb::GET, (own, polled), 1, false)[0] != *round {}

        halo.store(0, 100 * *round + own as u64);
        halo.call(Window::fence);
        halo.put(right, 1, &[*round]);
        let theirs = halo.fetch(Verb::GET, (left, 0), 1, false)[0];
        halo.call(Window::fence);
        expect((theirs, halo.load(1)) == (100 * *round + left as u64, *round));

        if *round == 3 {
            let brief = Words::new(&comm, 1, true);
            brief.call(|it| it.post(&[left]) && it.start(vec![right]));
            brief.put(right, 0, &[7]);
            brief.call(|it| it.complete() && endpoint.wait(|| it.poll_exposure()));
            expect(brief.load(0) == 7);
            brief.call(Window::free);
        }
    }
    open.call(Window::unlock_all);
    private.call(Window::free);
    let mut sums = [state[1], locked.load(0), private.load(0), state[2]];
    let add = NumberType::U64.kernel(Op::Sum).unwrap();
    let bytes = bytemuck::cast_slice_mut(&mut sums);
    open.call(|_| endpoint.block_on(comm.collective().all_reduce(None, bytes, &add)));
    let (all, draws) = (ranks as u64 * ROUNDS, ranks as u64 * (3 * ROUNDS + 1));
    (sums != [draws * (draws - 1) / 2, all, all, 0]).then(|| format!("{sums:?}"))
}

#[test]
fn the_windows_of_an_unmarked_program_lose_and_double_nothing() {
    assert_mostly_local(on_layer(Kind::Unmarked, windows));
}

#[test]
fn the_windows_of_a_marked_program_lose_and_double_nothing() {
    assert!(on_layer(Kind::Marked, windows).0 > 0);
}

#[test]
fn stops_inside_epochs_and_under_locks_lose_and_double_nothing() {
    assert_mostly_local(on_layer(Kind::Stopping, windows));
}

/// With no checkpoint between two kills, the second replay needs what the first has made again: the log
/// of direct flushes, and the determinants that their origin held.
#[test]
fn kills_among_the_direct_flushes_of_a_layer_are_recovered_locally() {
    let (mut inside, mut twice) = (0, 0);
    for seed in seeds().flat_map(|seed| 4 * seed..4 * seed + 4) {
        let mut options = Options::new(2 + seed as usize % 3);
        options.set("spares", "3").unwrap();
        let sim = Sim::new(options).carrying(ProgramKind::Unmarked).seed(seed).chunk(1024);
        let (report, marks) =
            sim.random_kills(2).run_marked(|job| Layer::run(job, Kind::Unmarked, windows));
        let outcome = (report.status, report.verified, marks.contains("stall"));
        assert_eq!(outcome, (Status::Done, Some(true), false), "seed {seed}: {report:?}");
        let kinds: Vec<_> = report.recoveries.iter().map(|recovery| recovery.kind).collect();
        for recovery in report.recoveries.iter().filter(|it| it.kind != Rung::Local) {
            let why = recovery.reason.as_deref().unwrap_or_default();
            let excuses = ["lost together", "during a recovery", "starting", "may have seen"];
            assert!(excuses.iter().any(|excuse| why.contains(excuse)), "seed {seed}: {why}");
        }
        inside += usize::from(marks.contains("kill in direct flush") && kinds[0] == Rung::Local);
        twice += usize::from(kinds == [Rung::Local; 2]);
    }
    assert!(inside > 10 && twice > 40, "{inside} kills inside a flush, and {twice} pairs");
}
