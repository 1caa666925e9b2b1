//! Connections to a job's control port that are not the job's own.

mod harness;

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use harness::{Running, be_program, die_once};
use serde_json::json;

#[test]
fn strangers_cannot_disturb_a_job_or_its_relaunch() {
    be_program(|job| {
        job.steps(4, |step| {
            if step.index() == 2 && step.rank().index() == 1 {
                harness::await_file("go");
                die_once("rank");
            }
            Ok(())
        })
    });
    let job = Running::own("-n 2 --spares 0 --interval 1");
    job.await_event("checkpoint", 2);
    let environment = fs::read(format!("/proc/{}/environ", job.pid_of(Some(0)))).unwrap();
    let environment = String::from_utf8_lossy(&environment);
    let address = environment.split('\0').find_map(|line| line.strip_prefix("FTCORE_SUPERVISOR="));
    let address: SocketAddr = address.unwrap().parse().unwrap();
    assert!(address.ip().is_loopback());

    let hello = json!({"token": "0".repeat(41), "version": env!("CARGO_PKG_VERSION"), "process": 0, "pid": 0, "host": "h"});
    let message =
        json!({"ToSupervisor": [1, {"Failed": {"status": "wrong", "message": "a stranger's"}}]});
    for words in [format!("{hello}\n{message}\n").into_bytes(), vec![0xff; 1 << 16], b"\n".to_vec()]
    {
        let mut stranger = TcpStream::connect(address).unwrap();
        // It may be shown the door before it has finished.
        let _ = stranger.write_all(&words);
        let mut answer = Vec::new();
        let _ = stranger.read_to_end(&mut answer);
        assert!(!answer.contains(&b'{'), "a stranger was welcomed");
    }
    let mute: Vec<TcpStream> = (0..600).map(|_| TcpStream::connect(address).unwrap()).collect();
    job.touch("go");
    let run = job.finish().ok();
    assert_eq!(run.kinds(), ["relaunch"]);
    assert_eq!(run.events.iter().filter(|event| event["event"] == "failure").count(), 1);
    drop(mute);
}
