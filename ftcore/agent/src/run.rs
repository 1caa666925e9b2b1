//! The agent's process: it starts the command, serves its calls, and reports its end.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use ftcore_files::record::START;
use ftcore_files::status::volumes;
use ftcore_files::wire::{Order, Report, Start};
use ftcore_os::connection::{self, LAYER_VARIABLE, PARENT_VARIABLE, WATCH_VARIABLE};
use ftcore_os::{pid, signals};
use ftcore_proto::ids::{ProcessId, Rank};
use rustix::process::{Signal, WaitOptions};

use crate::calls::Call;
use crate::family;
use crate::link::{Link, Orders, Sink};
use crate::recorder::{Keeper, Recorder};
use crate::rehearsal::Rehearsal;
use crate::requests::{Shared, locked};
use crate::scope::Scope;
use crate::seccomp::{self, Answer, Listener};
use crate::watch::Watch;

/// A program that has this crate in it is an agent if this is its first argument. The command follows.
pub const ARGUMENT: &str = "--ftcore-agent";
/// The agent prints this, the process's number and its status on standard error.
pub const EXIT_MARK: &str = "ftcore-exit ";

/// How long a call is left to return, before the agent looks whether it has.
const SEAL_DELAY: Duration = Duration::from_millis(2);
/// How long a killed process may take to go.
const EXIT_LIMIT: Duration = Duration::from_secs(5);
/// How long the command has to leave by itself once the supervisor has gone.
const ORPHAN_LIMIT: Duration = Duration::from_secs(30);
const CHILD_PERIOD: Duration = Duration::from_millis(10);

/// Any program can be a job's supervisor, and the one file that it is sure to have on each host is its
/// own. So the agent begins before that program's `main`, and never returns to it.
extern "C" fn before_main() {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_none_or(|first| first != ARGUMENT) {
        return;
    }
    let process = connection::process_number();
    let status = run(process.unwrap_or_default(), arguments.collect()).unwrap_or_else(|error| {
        say(format_args!("the agent has failed: {error}"));
        family::kill();
        128 + libc::SIGKILL
    });
    // Nobody may be left to read it.
    let _ = io::stderr()
        .write_all(format!("{EXIT_MARK}{} {status}\n", process.unwrap_or_default().0).as_bytes());
    // SAFETY: `_exit` is safe at any point. Hydra kills all its processes when one gives another status.
    unsafe { libc::_exit(0) }
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = before_main;

fn say(message: impl std::fmt::Display) {
    let _ = io::stderr().write_all(format!("ftcore: {message}\n").as_bytes());
}

/// Runs the command, and returns the status that a shell would give. It ends with the calling thread.
fn run_command(words: &[OsString], on_end: impl FnOnce(i32)) {
    let environment: Vec<_> = std::env::vars_os().collect();
    let mut command = match crate::invocation::command(words, &environment, None) {
        Ok(command) => command,
        Err(error) => {
            say(error);
            return on_end(126);
        }
    };
    let program = command.get_program().to_owned();
    command.env(PARENT_VARIABLE, std::process::id().to_string()).env_remove(WATCH_VARIABLE);
    if let Some(mut libraries) = std::env::var_os(LAYER_VARIABLE) {
        let others = command.get_envs().find(|&(name, _)| name == "LD_PRELOAD");
        libraries.extend(others.and_then(|it| it.1).into_iter().flat_map(|it| [":".as_ref(), it]));
        command.env("LD_PRELOAD", libraries);
    }
    // SAFETY: it makes one system call, and allocates nothing.
    unsafe {
        command
            .pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?))
    };
    let child = match command.spawn() {
        Ok(child) => child.id(),
        Err(error) => {
            say(format_args!("cannot run {}: {error}", program.display()));
            return on_end(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 });
        }
    };
    let mut on_end = Some(on_end);
    loop {
        match rustix::process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid.as_raw_nonzero().get() as u32 == child => {
                let status =
                    status.exit_status().or(status.terminating_signal().map(|number| 128 + number));
                on_end.take().zip(status).into_iter().for_each(|(on_end, status)| on_end(status));
            }
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(_) => return,
        }
    }
}

/// What the main thread waits for.
enum Event {
    Ended(i32),
    /// The supervisor has ordered the command stopped, or has gone.
    Stopped,
    Failed(io::Error),
}

fn spawn(
    events: &Sender<Event>,
    work: impl FnOnce() -> io::Result<()> + Send + 'static,
) -> io::Result<()> {
    let events = events.clone();
    // The main thread may have ended the agent already.
    thread::Builder::new()
        .spawn(move || work().or_else(|error| events.send(Event::Failed(error))))
        .map(drop)
}

fn run(process: ProcessId, words: Vec<OsString>) -> io::Result<i32> {
    signals::keep_children();
    pid::adopt_orphans();
    // A scheduler sends these to every process, and the job then still takes a checkpoint.
    for number in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
        if signals::disposition(number) != libc::SIG_IGN {
            signal_hook::flag::register(number, Arc::new(AtomicBool::new(false)))?;
        }
    }
    // SAFETY: no memory is involved. Hydra tells of a death by this signal.
    unsafe { libc::signal(libc::SIGUSR1, libc::SIG_IGN) };
    let (sender, events) = mpsc::channel();
    let ended = sender.clone();
    let on_end = move |status| drop(ended.send(Event::Ended(status)));
    let watched = std::env::var_os(WATCH_VARIABLE).map(|_| greet(process)).transpose()?.flatten();
    let Some((link, orders, start)) = watched else {
        spawn(&sender, move || {
            run_command(&words, on_end);
            Ok(())
        })?;
        return await_end(&events, None);
    };
    let (installed, listener) = mpsc::sync_channel(1);
    let (go, may_start) = mpsc::sync_channel(1);
    spawn(&sender, move || {
        installed.send(Listener::install()).map_err(|_| io::ErrorKind::BrokenPipe)?;
        may_start.recv().map_err(io::Error::other)?;
        run_command(&words, on_end);
        // With no thread left under the filter, the listener would not block any more.
        loop {
            thread::park();
        }
    })?;
    let listener = Arc::new(listener.recv().map_err(io::Error::other)??);
    let (answered, answers) = mpsc::channel();
    let watch = Mutex::new(new_watch(listener.clone(), &link, *start, answers)?);
    let shared = Arc::new(Shared {
        listener,
        link,
        watch,
        is_busy: Default::default(),
        news: Default::default(),
    });
    let [server, sealer, follower] = [(); 3].map(|()| shared.clone());
    spawn(&sender, move || serve(&server))?;
    spawn(&sender, move || seal(&sealer))?;
    let stopped = sender.clone();
    spawn(&sender, move || {
        follow(&follower, orders, answered, &stopped)?;
        thread::sleep(ORPHAN_LIMIT);
        stopped.send(Event::Stopped).map_err(|_| io::ErrorKind::BrokenPipe.into())
    })?;
    go.send(()).map_err(io::Error::other)?;
    await_end(&events, Some(&shared))
}

/// Returns the order to start, unless the command is to run unwatched.
fn greet(process: ProcessId) -> io::Result<Option<(Link, Orders, Box<Start>)>> {
    let (link, mut orders) = Link::connect(process)?;
    loop {
        match orders.next()? {
            Order::Introduce => link
                .send(&Report::Hello { volumes: volumes()?, unwatched: seccomp::probe().err() })?,
            Order::Task(places, task) => link.send(&Report::Done(task.run(&places)))?,
            Order::Start(start) => return Ok(Some((link, orders, start))),
            Order::Leave => return Ok(None),
            _ => return Err(io::Error::other("the launch is over")),
        }
    }
}

fn new_watch(
    listener: Arc<Listener>,
    link: &Link,
    start: Start,
    answers: Receiver<()>,
) -> io::Result<Watch> {
    let Start { places, workspace, log, label, rank, is_spare, view } = start;
    let sink = match log {
        Some(path) => Sink::Log(ftcore_files::log::open(path.as_ref(), false)?),
        None => Sink::remote(link.clone(), answers),
    };
    let mut rehearsal = None;
    if rank.is_none() {
        let keeper = Keeper::new(format!("placeholder-{label}"));
        rehearsal.insert(Rehearsal::new(places.clone(), volumes()?, keeper, is_spare)).show(view);
    }
    let recorder =
        Recorder::new(places.clone(), sink, rank.unwrap_or(Rank::ROOT), Keeper::new(label));
    Ok(Watch::new(
        listener,
        link.clone(),
        Scope::new(places, workspace.into()),
        recorder,
        rehearsal,
    ))
}

fn serve(shared: &Arc<Shared>) -> io::Result<()> {
    loop {
        let stopped = shared.listener.receive()?;
        let mut watch = locked(&shared.watch);
        let was_busy = watch.recorder.is_busy();
        let answer = watch.handle(&stopped);
        if !was_busy && watch.recorder.is_busy() {
            shared.is_busy.notify_one();
        }
        if let (Call::Request(address), Answer::Continue) = (stopped.call, &answer) {
            drop(watch);
            let failed = |error| {
                Answer::Return(Err(
                    rustix::io::Errno::from_io_error(&error).unwrap_or(rustix::io::Errno::IO)
                ))
            };
            shared
                .listener
                .answer(&stopped, shared.handle_request(stopped, address).unwrap_or_else(failed))?;
        } else {
            // With the lock, so that no call goes on after the agent has stopped the command.
            shared.listener.answer(&stopped, answer)?;
        }
    }
}

/// Seals the changes of threads that make no further call.
fn seal(shared: &Shared) -> io::Result<()> {
    loop {
        let idle = shared.is_busy.wait_while(locked(&shared.watch), |watch| {
            !watch.recorder.is_busy() || watch.is_stopped
        });
        drop(idle.unwrap_or_else(PoisonError::into_inner));
        thread::sleep(SEAL_DELAY);
        let mut watch = locked(&shared.watch);
        let outcome = watch.recorder.tick();
        watch.is_stopped |= !watch.survives(outcome);
    }
}

/// Follows the supervisor's orders until it has gone. It takes no lock that a waiting record holds.
fn follow(
    shared: &Arc<Shared>,
    mut orders: Orders,
    answered: Sender<()>,
    events: &Sender<Event>,
) -> io::Result<()> {
    while let Ok(order) = orders.next() {
        let (worker, mut news) = (shared.clone(), locked(&shared.news.0));
        match order {
            // An agent on the supervisor's host waits for no answer.
            Order::Appended => drop(answered.send(())),
            Order::Views(views) => news.views = Some(*views),
            Order::Role { from, streams } => news.role = Some((from, streams)),
            Order::Stop => drop(events.send(Event::Stopped)),
            Order::Task(places, task) => {
                spawn(events, move || worker.link.send(&Report::Done(task.run(&places))))?
            }
            Order::Leave => spawn(events, move || {
                let mut watch = locked(&worker.watch);
                watch.is_left = true;
                watch.end_rehearsal(START, Vec::new())
            })?,
            Order::Introduce | Order::Start(_) => {
                return Err(io::Error::other("it has been started twice"));
            }
        }
        shared.news.1.notify_all();
    }
    Ok(())
}

/// Returns the command's status, once nothing of it can change a file any more.
fn await_end(events: &Receiver<Event>, shared: Option<&Arc<Shared>>) -> io::Result<i32> {
    let mut event = events.recv().map_err(io::Error::other)?;
    let Some(shared) = shared else {
        return match event {
            Event::Ended(status) => Ok(status),
            Event::Failed(error) => Err(error),
            Event::Stopped => Ok(128 + libc::SIGKILL),
        };
    };
    if matches!(event, Event::Ended(0)) {
        // A launcher waits for whatever can still print. No other child could go on without the agent.
        while family::members().into_iter().any(family::holds_output) {
            if let Ok(stop) = events.recv_timeout(CHILD_PERIOD) {
                event = stop;
                break;
            }
        }
        for name in family::members().into_iter().filter_map(family::name_if_alive) {
            say(format_args!(
                "`{name}` has outlived its command, and is ended with the watch on its files"
            ));
        }
    }
    let killed = family::kill();
    let mut watch = locked(&shared.watch);
    // The kernel takes long to free a large process, and only a call under way can still change a file.
    if watch.recorder.has_calls_under_way() {
        killed.iter().for_each(|process| process.await_exit(EXIT_LIMIT));
    }
    watch.finish();
    // A supervisor that has gone has no more use for it.
    let _ = shared.link.send(&Report::Stopped);
    drop(watch);
    killed.iter().for_each(|process| process.await_exit(EXIT_LIMIT));
    match event {
        Event::Ended(status) => Ok(status),
        Event::Stopped => Ok(128 + libc::SIGKILL),
        Event::Failed(error) => Err(error),
    }
}
