//! A model check of the guard and the undo record, on the protocol's own code.
//!
//! Two origins each make one direct flush while their target looks at its window. Every order of
//! their stores is run, with a kill between any two. An origin that is not run for a while is a
//! frozen one. Whenever the target has the guard, it must find whole flushes in some order.
//!
//! On a layer the target's program also loads from the window after every store, with no guard. What it
//! has seen must never be undone, and by then the origin must have shown its edge.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{cast_slice, pod_collect_to_vec, pod_read_unaligned};
use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, Yielder};
use ftcore_proto::direct::{DirectLink, FlushRecord, Guard, Keeper};
use ftcore_proto::ids::{Epoch, Rank, StepId};
use ftcore_proto::log::{DETERMINANT_BYTES, EDGE};
use ftcore_proto::memory::{Allocator, HostMemory, Pool};
use ftcore_proto::packet::{Header, PacketKind};
use ftcore_proto::rma::{
    Access, Arithmetic, Exposure, Flush, LockChange, Op, Origin, RegionId, Regions, Verb,
    WordAccess,
};

use super::host::SimHosts;

const NOW: (StepId, Epoch) = (StepId::SETUP, Epoch(0));
const WINDOW: RegionId = RegionId(0);
const TARGET: u32 = 2;
/// Each origin's accesses, which fetch a word and add to it. The first is a flush of one word, and
/// two of the second's overlap.
const FLUSHES: [&[(usize, u64)]; 2] = [&[(0, 1)], &[(0, 100), (1, 10), (0, 1000)]];
/// The target's one unstable determinant.
const DETERMINANT: [u8; DETERMINANT_BYTES] = [7; DETERMINANT_BYTES];
/// The last edge of every rank on a layer.
const LAST_EDGE: u64 = 3 * EDGE;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Undoable,
    NoUndoRecord,
    /// On a layer, with a target that may be polling.
    Polled,
}

thread_local! {
    static RUNNING: Cell<*const Yielder<(), ()>> = const { Cell::new(std::ptr::null()) };
    static STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
}

fn pause() {
    let yielder = RUNNING.get();
    // SAFETY: only a flush pauses, on the stack of the coroutine that set the pointer.
    unsafe { &*yielder }.suspend(());
    RUNNING.set(yielder);
}

/// What an origin was told of its flush.
#[derive(Clone, Debug, PartialEq)]
struct Receipt {
    index: u64,
    fetched: Vec<u64>,
    has_determinant: bool,
}

/// `None` if the guard was busy.
fn flush(
    link: &mut DirectLink,
    accesses: &[(usize, u64)],
    mode: Mode,
    edge: &AtomicU64,
) -> Option<Receipt> {
    let is_on_layer = mode == Mode::Polled;
    let (mut origin, target) = (Origin::new(Pool::default(), 1024), Rank(TARGET));
    let arithmetic = Arithmetic::of::<u64>(Op::Sum).unwrap();
    let access = Access { verb: Verb::GET_ACCUMULATE, arithmetic, window: WINDOW, element: 8 };
    for &(word, amount) in accesses {
        let fill = &mut |_, out: &mut [u8]| out.copy_from_slice(&amount.to_ne_bytes());
        origin.issue(target, access, word.into(), 1, fill, &mut |_| unreachable!()).unwrap();
    }
    let mut receipt = None;
    let mut apply = |flush: &mut Flush| {
        let mut headers =
            [PacketKind::BATCH, PacketKind::REPLY].map(|k| Header::numbered(k, NOW, 0));
        (headers[0].tag, headers[0].writes) = (flush.windows, flush.writes);
        let record = FlushRecord {
            headers,
            is_logged: true,
            logs_fetched: true,
            is_undoable: mode != Mode::NoUndoRecord,
            may_be_polled: is_on_layer,
            leaves_determinant: is_on_layer,
            edge: is_on_layer.then_some((edge, LAST_EDGE)),
            unstable: &[],
            held: Default::default(),
        };
        link.flush(flush, &record).map(|served| {
            let places = match (is_on_layer, accesses.len()) {
                (false, _) => 0..=0,
                (true, 1) => LAST_EDGE..=LAST_EDGE + EDGE,
                (true, _) => LAST_EDGE..=LAST_EDGE,
            };
            assert!(places.contains(&served.local_accesses), "a flush is placed after it was seen");
            receipt = Some(Receipt {
                index: served.index,
                fetched: pod_collect_to_vec(flush.fetched),
                has_determinant: served.determinants == DETERMINANT,
            });
        })
    };
    if let &[(word, amount)] = accesses {
        let fill = |out: &mut [u8]| out.copy_from_slice(&amount.to_ne_bytes());
        let word = WordAccess::new(access, word.into(), 1, fill)?;
        let _ = apply(&mut Flush::of_word(&word, &mut [0; 8]));
    } else {
        let _ =
            origin.flush_directly(target, (WINDOW, LockChange::SHARE), |flush| Ok(apply(flush)));
    }
    receipt
}

/// The window after these origins' flushes in this order, and what each is told.
fn serially(order: &[usize]) -> ([u64; 2], [Option<Receipt>; 2]) {
    let (mut words, mut receipts) = ([0; 2], [None, None]);
    for (&origin, index) in order.iter().zip(2..) {
        let add = |&(word, amount): &(usize, u64)| {
            words[word] += amount;
            words[word] - amount
        };
        let fetched = FLUSHES[origin].iter().map(add).collect();
        receipts[origin] = Some(Receipt { index, fetched, has_determinant: index == 2 });
    }
    (words, receipts)
}

struct Target {
    keeper: Keeper,
    regions: Regions,
    /// What it has found in each origin's journal.
    logged: [Option<Vec<u64>>; 2],
    /// The orders of flushes that agree with all that it has seen.
    orders: Vec<&'static [usize]>,
    /// Whether it has given up its window, and waits for a rollback.
    is_torn: bool,
    /// What its program has last loaded, if it polls.
    polled: Option<[u64; 2]>,
    /// The edges that the origins have shown.
    edges: [Rc<AtomicU64>; 2],
}

impl Target {
    fn poll(&mut self) {
        let Some(before) = self.polled else { return };
        let words: [u64; 2] = pod_read_unaligned(self.regions.get(WINDOW).unwrap().bytes());
        assert!(words[0] >= before[0] && words[1] >= before[1], "a store is undone once seen");
        for (has_stored, edge) in [words[0] % 2 == 1, words[0] >= 100].into_iter().zip(&self.edges)
        {
            assert!(!has_stored || edge.load(Relaxed) == LAST_EDGE, "a store overtakes its edge");
        }
        if words[0] >= 100 {
            // The program acts on the second origin's first store.
            self.keeper.edge().store(LAST_EDGE + EDGE, Relaxed);
        }
        self.polled = Some(words);
    }

    /// False if an origin has the guard.
    fn look(&mut self) -> bool {
        let mut tries = (0..8).map(|_| self.keeper.take(&mut self.regions));
        match tries.find(|&guard| guard != Guard::Busy) {
            None => return false,
            Some(Guard::Torn | Guard::InDoubt(_)) => self.is_torn = true,
            Some(_) => self.check(),
        }
        true
    }

    fn check(&mut self) {
        self.poll();
        // A reply follows its length, and on a layer its index and its place.
        let head = if self.polled.is_some() { 3 } else { 1 };
        self.keeper.drain_all(0, |origin, entries| {
            assert_eq!(entries.tally.flushes, 1);
            let fetched = pod_collect_to_vec(&entries.replies[head..]);
            assert_eq!(self.logged[origin.index()].replace(fetched), None, "logged twice");
        });
        let count = self.logged.iter().flatten().count();
        let state = *self.keeper.state();
        assert_eq!(self.keeper.locks()[0], u32::from(self.logged[1].is_some()), "the second locks");
        assert_eq!((state.index, state.unstable), (1 + count as u64, u32::from(count == 0)));
        assert_eq!(state.written != 0, count > 0);
        let window: &[u64] = cast_slice(self.regions.get_mut(WINDOW).unwrap().bytes());
        let orders: [&[usize]; 5] = [&[], &[0], &[1], &[0, 1], &[1, 0]];
        self.orders = (orders.into_iter())
            .filter(|order| {
                let (words, receipts) = serially(order);
                words == window && receipts.map(|r| r.map(|r| r.fetched)) == self.logged
            })
            .collect();
        assert!(!self.orders.is_empty(), "{window:?} with the log {:?}", self.logged);
        self.keeper.release();
    }
}

/// Runs the schedule that `choose` gives. Returns whether an origin died with the guard, and whether
/// that cost the target its window.
fn run(mode: Mode, mut choose: impl FnMut(usize) -> usize) -> [bool; 2] {
    let hosts = SimHosts::default();
    let host = |process| hosts.of(process, 0, Arc::new(pause));
    let mut regions = Regions::new(Allocator::default());
    regions.share_windows(Some(host(TARGET)));
    regions.declare("words", Exposure::Window, 8, 2).unwrap();
    let mut keeper = Keeper::new(host(TARGET)).unwrap();
    let state = keeper.state();
    ((state.step, state.epoch), state.index) = (NOW, 1);
    keeper.offer_determinants(Some((&DETERMINANT, (NOW.0, 1))));
    keeper.edge().store(LAST_EDGE, Relaxed);
    let edges: [Rc<AtomicU64>; 2] = Default::default();
    let mut origins = [0, 1].map(|origin| {
        let own: Arc<dyn HostMemory> = host(origin);
        let offer = keeper.admit((Rank(origin), own.identity()), (256, 256), &regions).unwrap();
        let mut link = DirectLink::open(&*own, &offer).unwrap();
        let edge = edges[origin as usize].clone();
        let stack = STACKS.with_borrow_mut(Vec::pop).unwrap_or_default();
        Some(Coroutine::with_stack(stack, move |yielder: &Yielder<(), ()>, ()| {
            RUNNING.set(yielder);
            flush(&mut link, FLUSHES[origin as usize], mode, &edge)
        }))
    });
    keeper.release();
    // Up to its first pause, an origin stores to nothing that another process reads.
    origins.iter_mut().flatten().for_each(|origin| assert!(origin.resume(()).as_yield().is_some()));

    let (logged, polled) = ([None, None], (mode == Mode::Polled).then_some([0; 2]));
    let mut target =
        Target { keeper, regions, logged, orders: Vec::new(), is_torn: false, polled, edges };
    let (mut told, mut has_looked, mut has_killed, mut died_inside) =
        (Vec::new(), false, false, false);
    let mut has_guard = [false; 2];
    while !target.is_torn && origins.iter().any(Option::is_some) {
        let living = (0..2).filter(|&origin| origins[origin].is_some());
        let steps = living.flat_map(|origin| [Some((origin, false)), Some((origin, true))]);
        let mut moves: Vec<_> = steps.chain([None]).collect();
        moves.retain(|choice| choice.map_or(!has_looked, |(_, kills)| !(kills && has_killed)));
        let Some((origin, kills)) = moves[choose(moves.len())] else {
            has_looked = true;
            let is_inside = (0..2).any(|origin| has_guard[origin] && origins[origin].is_some());
            assert_eq!(target.look(), !is_inside, "only a living origin keeps the target out");
            continue;
        };
        let mut coroutine = origins[origin].take().unwrap();
        if kills {
            coroutine.force_unwind();
            hosts.note_exit(origin as u32);
            (has_killed, died_inside) = (true, has_guard[origin]);
        } else {
            let outcome = coroutine.resume(()).as_return();
            target.poll();
            has_guard[origin] = target.keeper.holder() == Some(Rank(origin as u32));
            let Some(receipt) = outcome else {
                origins[origin] = Some(coroutine);
                continue;
            };
            told.push((origin, receipt));
        }
        STACKS.with_borrow_mut(|stacks| stacks.push(coroutine.into_stack()));
    }
    assert!(target.is_torn || target.look(), "the guard is lost for good");
    assert!(
        !target.is_torn || died_inside && mode != Mode::Undoable,
        "a flush could not be undone"
    );
    let is_borne_out = |order: &&[usize]| {
        told.iter().all(|(origin, receipt)| serially(order).1[*origin] == *receipt)
    };
    assert!(target.is_torn || target.orders.iter().any(is_borne_out), "origins were told {told:?}");
    [died_inside, target.is_torn]
}

/// Runs every schedule, depth first. Returns how many there are, how many kill under the guard, and how
/// many of those cost the target its window.
fn explore(mode: Mode) -> (u64, u64, u64) {
    // Each choice so far, and how many there were to choose from.
    let (mut path, mut counts) = (Vec::<(usize, usize)>::new(), (0, 0, 0));
    loop {
        let mut depth = 0;
        let [died_inside, is_torn] = run(mode, |choices| {
            path.resize(path.len().max(depth + 1), (0, choices));
            depth += 1;
            path[depth - 1].0
        });
        counts = (counts.0 + 1, counts.1 + u64::from(died_inside), counts.2 + u64::from(is_torn));
        while path.pop_if(|(choice, choices)| *choice + 1 == *choices).is_some() {}
        match path.last_mut() {
            Some((choice, _)) => *choice += 1,
            None => return counts,
        }
    }
}

#[test]
fn a_logged_flush_is_whole_or_absent_in_every_schedule() {
    let (schedules, inside, _) = explore(Mode::Undoable);
    println!("{schedules} schedules, {inside} with a kill under the guard");
    assert!(inside > 1000);
}

#[test]
fn a_flush_with_no_undo_record_is_whole_or_reported_torn() {
    assert!(explore(Mode::NoUndoRecord).1 > 1000);
}

#[test]
fn a_flush_that_may_be_polled_is_never_undone_once_seen() {
    let (_, inside, in_doubt) = explore(Mode::Polled);
    assert!(in_doubt > 1000 && inside - in_doubt > 1000, "{in_doubt} of {inside} were in doubt");
}
