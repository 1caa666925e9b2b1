//! Measures the real supervisor at sizes that no test machine can run. Given as `--launcher`, this
//! opens one control connection for each process, and says on it what a rank would under
//! `--protocol checkpoint`. No rank exists, and nothing is computed.
//!
//! It prints the supervisor's processor milliseconds for start-up, a second of heartbeats, a
//! checkpoint, and a rollback with its checkpoint; then its threads, and its peak memory in MiB.

use std::io::{self, BufReader};
use std::net::TcpStream;
use std::os::unix::process::parent_id;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use ftcore_os::connection::{
    self, ADDRESS_VARIABLE, FromProcess, HEARTBEAT_PERIOD, Heartbeat, Hello, LONGEST_LINE,
    TOKEN_VARIABLE, Welcome,
};
use ftcore_os::dial::SupervisorAddresses;
use ftcore_proto::control::{Termination, ToRank, ToSupervisor};
use ftcore_proto::ids::{Generation, ProcessId, Round, StepId};

const BEATS: u32 = 10;

struct StandIn {
    process: usize,
    stream: BufReader<TcpStream>,
    generation: Generation,
}

impl StandIn {
    fn write(&self, line: FromProcess) -> io::Result<()> {
        connection::write_line(self.stream.get_ref(), &line)
    }

    fn say(&self, message: ToSupervisor) -> io::Result<()> {
        self.write(FromProcess::ToSupervisor(self.generation, message))
    }

    fn skip_to(&mut self, is_wanted: impl Fn(&ToRank) -> bool) -> io::Result<()> {
        loop {
            let message = connection::read_line(&mut self.stream, LONGEST_LINE)?;
            if let ToRank::ViewChange(view) = &message {
                self.generation = view.generation;
            }
            if is_wanted(&message) {
                return Ok(());
            }
        }
    }
}

fn main() -> io::Result<()> {
    let arguments: Vec<String> = env::args().collect();
    let after = |flag| arguments.iter().skip_while(|&word| word != flag).nth(1);
    let Some(list) = after("--hostfile").map(fs::read_to_string).transpose()? else {
        println!("mpirun (Open MPI) 4.1.0");
        return Ok(());
    };
    let hosts: Vec<&str> = list.lines().collect();
    if env::var_os(ADDRESS_VARIABLE).is_some() {
        return play(&hosts);
    }
    // A visit to the hosts, which have plenty of everything.
    let plenty = 1_u64 << 40;
    let room = format!("{plenty},").repeat(arguments.len());
    for (number, host) in hosts.iter().enumerate() {
        println!("ftcore-host {number} {host} {host} 128 {plenty} {room} - - - found");
    }
    Ok(())
}

/// Returns the ranks, and then the spares.
fn join(hosts: &[&str]) -> io::Result<(Vec<StandIn>, Vec<StandIn>)> {
    let variable = |name| env::var(name).map_err(io::Error::other);
    let token = variable(TOKEN_VARIABLE)?;
    let mut addresses = SupervisorAddresses::new(&variable(ADDRESS_VARIABLE)?, &token)?;
    let (mut all, mut ranks) = (Vec::new(), 0);
    for (process, &host) in hosts.iter().enumerate() {
        let stream = addresses.dial()?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(Duration::from_secs(60)))?;
        let hello = Hello {
            token: token.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            library: "Open MPI v4.1.0".into(),
            process: ProcessId(process as u32),
            host: host.into(),
            ..Hello::default()
        };
        connection::write_line(&stream, &hello)?;
        all.push(StandIn { process, stream: BufReader::new(stream), generation: Generation(0) });
    }
    for process in &mut all {
        let welcome: Welcome = connection::read_line(&mut process.stream, LONGEST_LINE)?;
        ranks = welcome.plan.all_ranks();
        process.say(ToSupervisor::Up)?;
    }
    let spares = all.split_off(ranks);
    Ok((all, spares))
}

fn resume(ranks: &mut [StandIn], from: StepId) -> io::Result<()> {
    ranks.iter_mut().try_for_each(|rank| {
        rank.skip_to(|message| matches!(message, ToRank::ViewChange(_)))?;
        let (step, holds_logs_for, gap) = Default::default();
        rank.say(ToSupervisor::ViewAcknowledged { step, holds_logs_for, gap })?;
        rank.say(ToSupervisor::Ready { steps: 10, scan: Duration::ZERO })?;
        rank.say(ToSupervisor::Resumed(from))
    })
}

fn checkpoint(ranks: &mut [StandIn], boundary: StepId) -> io::Result<()> {
    let round = Round { generation: ranks[0].generation, boundary };
    ranks[0].say(ToSupervisor::Began { round, ranks: None, demanded: 0, halt: false })?;
    for rank in &*ranks {
        let (descriptor, stop, written) = Default::default();
        rank.say(ToSupervisor::Stored { round, descriptor, stop, written })?;
        rank.say(ToSupervisor::ParityHeld(round))?;
    }
    ranks.iter_mut().try_for_each(|rank| rank.skip_to(|said| matches!(said, ToRank::Commit { .. })))
}

fn beat(ranks: &[StandIn]) -> io::Result<()> {
    let start = Instant::now();
    for beat in 1..=BEATS {
        ranks
            .iter()
            .try_for_each(|rank| rank.write(FromProcess::Heartbeat(Heartbeat::default())))?;
        thread::sleep((HEARTBEAT_PERIOD * beat).saturating_sub(start.elapsed()));
    }
    Ok(())
}

/// The processor time that the supervisor has used, once it has had time to catch up.
fn supervisor_time() -> io::Result<Duration> {
    thread::sleep(Duration::from_millis(200));
    let of_thread = |task: io::Result<fs::DirEntry>| {
        let text = fs::read_to_string(task?.path().join("schedstat"))?;
        let nanoseconds = text.split(' ').next().unwrap_or_default().parse();
        nanoseconds.map(Duration::from_nanos).map_err(io::Error::other)
    };
    fs::read_dir(format!("/proc/{}/task", parent_id()))?.map(of_thread).sum()
}

fn supervisor_status(field: &str) -> io::Result<u64> {
    let text = fs::read_to_string(format!("/proc/{}/status", parent_id()))?;
    let value = text.split_once(field).and_then(|(_, rest)| rest.split_whitespace().next());
    value.unwrap_or_default().parse().map_err(io::Error::other)
}

fn play(hosts: &[&str]) -> io::Result<()> {
    let (mut ranks, mut spares) = join(hosts)?;
    resume(&mut ranks, StepId::SETUP)?;
    let started = supervisor_time()?;
    beat(&ranks)?;
    let idled = supervisor_time()?;
    checkpoint(&mut ranks, StepId::numbered(1))?;
    let saved = supervisor_time()?;
    ranks[1] = spares.pop().ok_or_else(|| io::Error::other("the job has no spare"))?;
    eprintln!("ftcore-exit 1 137");
    resume(&mut ranks, StepId::numbered(1))?;
    checkpoint(&mut ranks, StepId::numbered(2))?;
    let recovered = supervisor_time()?;

    let second = (idled - started).div_f64((HEARTBEAT_PERIOD * BEATS).as_secs_f64());
    let times = [started, second, saved - idled, recovered - saved];
    let times = times.map(|time| time.as_millis().to_string()).join(" | ");
    let (threads, peak) = (supervisor_status("Threads:")?, supervisor_status("VmHWM:")? >> 10);
    println!("| {} | {times} | {threads} | {peak} |", ranks.len());

    ranks.iter().try_for_each(|rank| rank.say(ToSupervisor::Done(Default::default())))?;
    for mut process in ranks.into_iter().chain(spares) {
        process.skip_to(|message| matches!(message, ToRank::End))?;
        process.write(FromProcess::Exiting(Termination::Returned(0)))?;
        eprintln!("ftcore-exit {} 0", process.process);
    }
    Ok(())
}
