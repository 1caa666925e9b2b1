//! Lets the threads of a program use its rank one at a time, in the order in which they come.
//!
//! A thread that waits in a call keeps its turn until another wants one. It then sleeps until something has
//! changed. So of all the threads that wait, one looks for packets, and the others cost nothing.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};

use rustix::thread::futex;

const POLL: futex::Timespec = futex::Timespec { tv_sec: 0, tv_nsec: 200_000 };

static IS_ON: AtomicBool = AtomicBool::new(false);
/// The next ticket to give out, and the one whose turn it is.
static NEXT: AtomicU32 = AtomicU32::new(0);
static SERVED: AtomicU32 = AtomicU32::new(0);
/// The threads that have given way, and a count of the changes that they have been woken for.
static SLEEPERS: AtomicU32 = AtomicU32::new(0);
static CHANGES: AtomicU32 = AtomicU32::new(0);
static ARE_CONCURRENT: AtomicBool = AtomicBool::new(false);

/// From now on threads take turns. If they `are_concurrent`, one may make a call while another waits in one.
pub fn begin(are_concurrent: bool) {
    IS_ON.store(true, Relaxed);
    ARE_CONCURRENT.store(are_concurrent, Relaxed);
}

#[inline]
pub fn are_taken() -> bool {
    IS_ON.load(Relaxed)
}

/// While one thread waits in a call: how many do. `None` if no other could make one.
pub fn blocked_threads() -> Option<usize> {
    ARE_CONCURRENT.load(Relaxed).then(|| 1 + SLEEPERS.load(SeqCst) as usize)
}

/// It ends early on a signal, or if the word has changed.
fn await_change(word: &AtomicU32, old: u32, limit: Option<&futex::Timespec>) {
    let _ = futex::wait(word, futex::Flags::PRIVATE, old, limit);
}

#[cold]
fn wake_all(word: &AtomicU32) {
    futex::wake(word, futex::Flags::PRIVATE, i32::MAX as u32).expect("the word is this process's");
}

#[inline]
fn take(wake_holder: impl FnOnce()) {
    let ticket = NEXT.fetch_add(1, SeqCst);
    if SERVED.load(SeqCst) != ticket {
        wake_holder();
        while let Some(served) = Some(SERVED.load(SeqCst)).filter(|&it| it != ticket) {
            await_change(&SERVED, served, None);
        }
    }
}

#[inline]
fn pass_on() {
    if SERVED.fetch_add(1, SeqCst).wrapping_add(1) != NEXT.load(SeqCst) {
        wake_all(&SERVED);
    }
}

/// The thread whose turn it is may have done what another waits for.
#[inline]
pub fn note_change() {
    if SLEEPERS.load(SeqCst) > 0 {
        CHANGES.fetch_add(1, SeqCst);
        wake_all(&CHANGES);
    }
}

/// Whether another thread waits for its turn.
#[inline]
pub fn is_wanted() -> bool {
    NEXT.load(SeqCst).wrapping_sub(SERVED.load(SeqCst)) > 1
}

/// Lets that thread have it, and takes the next one after a change. One that `polls` waits for
/// something that no other thread would notice.
pub fn give_way(polls: bool, wake_holder: impl FnOnce()) {
    let seen = CHANGES.load(SeqCst);
    SLEEPERS.fetch_add(1, SeqCst);
    pass_on();
    await_change(&CHANGES, seen, polls.then_some(&POLL));
    SLEEPERS.fetch_sub(1, SeqCst);
    take(wake_holder);
}

/// A thread's turn, which lasts until this is dropped.
pub struct Turn(());

impl Turn {
    /// `wake_holder` ends any sleep of the thread whose turn it is.
    #[inline]
    pub fn take(wake_holder: impl FnOnce()) -> Self {
        take(wake_holder);
        Self(())
    }
}

impl Drop for Turn {
    #[inline]
    fn drop(&mut self) {
        note_change();
        pass_on();
    }
}

/// Runs `work` in the middle of this thread's turn, while others have theirs.
pub fn aside<T>(wake_holder: impl Fn(), work: impl FnOnce() -> T) -> T {
    struct Aside<F: Fn()>(F);
    impl<F: Fn()> Drop for Aside<F> {
        fn drop(&mut self) {
            take(&self.0);
        }
    }
    drop(Turn(()));
    let _back = Aside(wake_holder);
    work()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_that_wait_for_each_other_all_get_on() {
        const THREADS: u32 = 4;
        let count = &AtomicU32::new(0);
        let add_at = |due| {
            let _turn = Turn::take(|| ());
            while count.load(Relaxed) != due {
                if is_wanted() { give_way(false, || ()) } else { std::thread::yield_now() }
            }
            count.store(count.load(Relaxed) + 1, Relaxed);
        };
        std::thread::scope(|scope| {
            for own in 0..THREADS {
                scope.spawn(move || (0..200).for_each(|round| add_at(round * THREADS + own)));
            }
        });
        assert_eq!(count.load(Relaxed), 200 * THREADS);
    }
}
