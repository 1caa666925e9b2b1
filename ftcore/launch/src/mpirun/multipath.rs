//! Whether this host is set up for Multipath TCP, and what it would take.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ftcore_os::interfaces::Interface;

/// Preloaded, it turns a program's TCP sockets into Multipath TCP ones.
const LIBRARY: &str = "mptcpize/libmptcpwrap.so.0";

/// This host's readiness to carry MPI's traffic over several links. Looking changes nothing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Multipath {
    /// The interfaces that are up and may lead to other hosts.
    pub links: Vec<String>,
    /// What an administrator has yet to do on every host, mostly as commands.
    pub needs: Vec<String>,
    pub(crate) library: PathBuf,
    /// Where connections begin. They spread to the other links by themselves.
    pub(crate) subnet: String,
}

impl Multipath {
    /// Looks at this host.
    pub fn survey() -> Self {
        let interfaces = Interface::all_up();
        let (endpoints, limits) = (ip("endpoint"), ip("limits"));
        let is_signalled = |interface: &&Interface| {
            let start = format!("{} ", interface.address);
            endpoints.lines().any(|line| line.starts_with(&start) && line.contains(" signal"))
        };
        let (signalled, others): (Vec<_>, Vec<_>) = interfaces.iter().partition(is_signalled);
        let limit = |name: &str| {
            let mut words = limits.split_whitespace().skip_while(|&word| word != name);
            words.nth(1).and_then(|count| count.parse::<usize>().ok()).unwrap_or(0)
        };
        let architecture = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
        let library = [&architecture, "/usr/lib64", "/usr/lib", "/usr/local/lib"]
            .map(|directory| Path::new(directory).join(LIBRARY))
            .into_iter()
            .find(|path| path.is_file());

        let mut needs = Vec::new();
        if interfaces.len() < 2 {
            needs.push("connect a second interface, on a subnet of its own".into());
        }
        match fs::read_to_string("/proc/sys/net/mptcp/enabled") {
            Ok(enabled) if enabled.trim() == "1" => {}
            Ok(_) => needs.push("sysctl net.mptcp.enabled=1".into()),
            Err(_) => needs.push("boot a kernel with Multipath TCP, 5.17 or later".into()),
        }
        if library.is_none() {
            needs.push("install mptcpize (in some distributions, part of mptcpd)".into());
        }
        if limit("subflows").min(limit("add_addr_accepted")) < signalled.len().max(2) - 1 {
            needs.push("ip mptcp limits set subflows 8 add_addr_accepted 8".into());
        }
        if signalled.len() < 2 {
            let add = |i: &&Interface| {
                format!("ip mptcp endpoint add {} dev {} signal", i.address, i.name)
            };
            needs.extend(others.iter().map(add));
        }
        Self {
            links: interfaces.iter().map(|interface| interface.name.clone()).collect(),
            needs,
            library: library.unwrap_or_default(),
            subnet: signalled.first().map(|first| first.subnet()).unwrap_or_default(),
        }
    }
}

/// What `ip mptcp … show` prints, or nothing.
fn ip(what: &str) -> String {
    let run =
        |ip| Command::new(ip).args(["mptcp", what, "show"]).stdin(Stdio::null()).output().ok();
    let output = ["ip", "/usr/sbin/ip", "/sbin/ip"].into_iter().find_map(run);
    output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default()
}
