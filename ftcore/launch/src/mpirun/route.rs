//! Chooses what carries MPI's traffic.

use ftcore_proto::error::{Error, Result};
use ftcore_proto::settings::Network;

use super::multipath::Multipath;
use crate::hosts::facts::HostFacts;

/// Variables by which a site's modules choose Open MPI's network.
const SITE_VARIABLES: [&str; 2] = ["OMPI_MCA_pml", "OMPI_MCA_mtl"];

#[derive(Clone, Debug)]
pub(crate) enum Route {
    SharedMemory,
    /// Between all processes.
    Tcp,
    /// TCP between hosts, and shared memory within each.
    Mixed,
    /// The same, over every link.
    Multipath(Multipath),
    /// Whatever MPI is set up to use, with the fast device that was found, if any.
    Site(Option<String>),
}

impl Route {
    /// `hosts` is empty for a job on this host alone. `survives` says whether the MPI can outlive a
    /// death at all, without which TCP would gain nothing.
    pub fn choose(network: Network, hosts: &[HostFacts], survives: bool) -> Result<Self> {
        let device = hosts.iter().find_map(|facts| facts.fabric.clone());
        let is_set = |name| std::env::var(name).is_ok_and(|value| !["", "ob1"].contains(&&*value));
        let has_own = device.is_some() || SITE_VARIABLES.into_iter().any(is_set);
        Ok(match network {
            Network::Tcp => Self::Tcp,
            Network::Site => Self::Site(device),
            Network::Multipath if hosts.len() < 2 || !survives => {
                return Err(Error::input("--network multipath needs Open MPI and several hosts"));
            }
            _ if hosts.is_empty() => Self::SharedMemory,
            Network::Auto if has_own || !survives => Self::Site(device),
            _ if !survives => Self::Tcp,
            Network::Survivable => Self::Mixed,
            _ => match Multipath::survey() {
                ready if ready.needs.is_empty() => Self::Multipath(ready),
                _ if network == Network::Auto => Self::Mixed,
                unready => {
                    let needs = unready.needs.join("; ");
                    return Err(Error::input(format!(
                        "--network multipath: on every host, {needs}"
                    )));
                }
            },
        })
    }

    pub fn is_tcp(&self) -> bool {
        matches!(self, Self::Tcp | Self::Mixed | Self::Multipath(_))
    }

    /// Its name in the report.
    pub fn name(&self) -> String {
        match self {
            Self::SharedMemory => "shared memory".into(),
            Self::Tcp | Self::Mixed => "tcp".into(),
            Self::Multipath(_) => "multipath tcp".into(),
            Self::Site(None) => "MPI's own choice".into(),
            Self::Site(Some(device)) => format!("MPI's own choice, with {device}"),
        }
    }

    /// Why the job cannot go on after a death, if it cannot.
    pub fn relaunch_reason(&self) -> Option<String> {
        matches!(self, Self::Site(_)).then(|| {
            "the site's network is kept, which only --network survivable trades for TCP".into()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fast_network_on_any_host_is_given_up_only_when_asked() {
        let hosts = [
            HostFacts::default(),
            HostFacts { fabric: Some("mlx5_0".into()), ..HostFacts::default() },
        ];
        let route = |network| Route::choose(network, &hosts, true).unwrap();
        assert_eq!(route(Network::Auto).name(), "MPI's own choice, with mlx5_0");
        assert!(route(Network::Auto).relaunch_reason().is_some());
        let asked = route(Network::Survivable);
        assert_eq!((asked.name(), asked.relaunch_reason()), ("tcp".into(), None));
    }
}
