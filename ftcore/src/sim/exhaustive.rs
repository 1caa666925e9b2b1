//! A model check of the guard and the undo record, on the protocol's own code.
//!
//! Two origins each make one direct flush while their target looks at its window. Every order of
//! their stores is run, with a kill between any two. An origin that is not run for a while is a
//! frozen one. Whenever the target has the guard, it must find whole flushes in some order.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use bytemuck::{cast_slice, pod_collect_to_vec};
use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, Yielder};
use ftcore_proto::direct::{Guard, Keeper, Link, Record};
use ftcore_proto::ids::{Epoch, Rank, StepId};
use ftcore_proto::log::DETERMINANT_BYTES;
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
fn flush(link: &mut Link, accesses: &[(usize, u64)], is_undoable: bool) -> Option<Receipt> {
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
        let record = Record {
            headers,
            is_logged: true,
            logs_fetched: true,
            is_undoable,
            unstable: &[],
            held: Default::default(),
        };
        link.flush(flush, &record).map(|served| {
            receipt = Some(Receipt {
                index: served.index,
                fetched: pod_collect_to_vec(flush.fetched),
                has_determinant: served.determinants == DETERMINANT,
            });
        })
    };
    if let &[(word, amount)] = accesses {
        let fill = |out: &mut [u8]| out.copy_from_slice(&amount.to_ne_bytes());
        let _ = apply(&mut WordAccess::new(access, word.into(), 1, fill)?.flush(&mut [0; 8]));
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
    is_torn: bool,
}

impl Target {
    /// False if an origin has the guard.
    fn look(&mut self) -> bool {
        let mut tries = (0..8).map(|_| self.keeper.take(&mut self.regions));
        match tries.find(|&guard| guard != Guard::Busy) {
            None => return false,
            Some(Guard::Torn) => self.is_torn = true,
            Some(_) => self.check(),
        }
        true
    }

    fn check(&mut self) {
        self.keeper.drain_all(0, |origin, entries| {
            assert_eq!(entries.tally.flushes, 1);
            let fetched = pod_collect_to_vec(&entries.replies[1..]);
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

/// Runs the schedule that `choose` gives. Returns whether an origin died with the guard.
fn run(is_undoable: bool, mut choose: impl FnMut(usize) -> usize) -> bool {
    let hosts = SimHosts::default();
    let host = |process| hosts.of(process, 0, Arc::new(pause));
    let mut regions = Regions::new(Allocator::default());
    regions.share_windows(Some(host(TARGET)));
    regions.declare("words", Exposure::Window, 8, 2).unwrap();
    let mut keeper = Keeper::new(host(TARGET)).unwrap();
    let state = keeper.state();
    ((state.step, state.epoch), state.index) = (NOW, 1);
    keeper.offer_determinants(Some((&DETERMINANT, (NOW.0, 1))));
    let mut origins = [0, 1].map(|origin| {
        let own: Arc<dyn HostMemory> = host(origin);
        let offer = keeper.admit((Rank(origin), own.identity()), (256, 256), &regions).unwrap();
        let mut link = Link::open(&*own, &offer).unwrap();
        let stack = STACKS.with_borrow_mut(Vec::pop).unwrap_or_default();
        Some(Coroutine::with_stack(stack, move |yielder: &Yielder<(), ()>, ()| {
            RUNNING.set(yielder);
            flush(&mut link, FLUSHES[origin as usize], is_undoable)
        }))
    });
    keeper.release();
    // Up to its first pause, an origin stores to nothing that another process reads.
    origins.iter_mut().flatten().for_each(|origin| assert!(origin.resume(()).as_yield().is_some()));

    let mut target =
        Target { keeper, regions, logged: [None, None], orders: Vec::new(), is_torn: false };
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
    assert!(!target.is_torn || died_inside && !is_undoable, "a flush could not be undone");
    let is_borne_out = |order: &&[usize]| {
        told.iter().all(|(origin, receipt)| serially(order).1[*origin] == *receipt)
    };
    assert!(target.is_torn || target.orders.iter().any(is_borne_out), "origins were told {told:?}");
    died_inside
}

/// Runs every schedule, depth first. Returns how many there are, and how many kill under the guard.
fn explore(is_undoable: bool) -> (u64, u64) {
    // Each choice so far, and how many there were to choose from.
    let (mut path, mut counts) = (Vec::<(usize, usize)>::new(), (0, 0));
    loop {
        let mut depth = 0;
        let died_inside = run(is_undoable, |choices| {
            path.resize(path.len().max(depth + 1), (0, choices));
            depth += 1;
            path[depth - 1].0
        });
        counts = (counts.0 + 1, counts.1 + u64::from(died_inside));
        while path.pop_if(|(choice, choices)| *choice + 1 == *choices).is_some() {}
        match path.last_mut() {
            Some((choice, _)) => *choice += 1,
            None => return counts,
        }
    }
}

#[test]
fn a_logged_flush_is_whole_or_absent_in_every_schedule() {
    let (schedules, inside) = explore(true);
    println!("{schedules} schedules, {inside} with a kill under the guard");
    assert!(inside > 1000);
}

#[test]
fn a_flush_with_no_undo_record_is_whole_or_reported_torn() {
    assert!(explore(false).1 > 1000);
}
