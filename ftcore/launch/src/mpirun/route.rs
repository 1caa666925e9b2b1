//! Chooses what carries MPI's traffic.

use ftcore_proto::error::{Error, Result};
use ftcore_proto::settings::Network;

use super::implementation::MpiImplementation;
use super::multipath::Multipath;
use crate::hosts::facts::HostFacts;

/// Whether a site's modules, or the user, have chosen this MPI's network.
pub(super) fn is_chosen(
    implementation: MpiImplementation,
    get: impl Fn(&str) -> Option<String>,
) -> bool {
    let value = |name: &&str| get(name).filter(|value| !value.is_empty());
    if implementation.is_open_mpi() {
        // A list that begins with `^` only rules components out.
        let mut values = ["OMPI_MCA_pml", "OMPI_MCA_mtl"].iter().filter_map(value);
        values.any(|value| value != "ob1" && !value.starts_with('^'))
    } else {
        ["UCX_TLS", "FI_PROVIDER", "MPIR_CVAR_NOLOCAL"].iter().any(|name| value(name).is_some())
    }
}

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
    /// `hosts` is empty for a job on this host alone.
    pub fn choose(network: Network, hosts: &[HostFacts], mpi: MpiImplementation) -> Result<Self> {
        let device = hosts.iter().find_map(|facts| facts.fabric.clone());
        let is_open_mpi = mpi.is_open_mpi();
        Ok(match network {
            Network::Tcp => Self::Tcp,
            Network::Site => Self::Site(device),
            Network::Multipath if hosts.len() < 2 || !is_open_mpi => {
                return Err(Error::input("--network multipath needs Open MPI and several hosts"));
            }
            Network::Auto
                if device.is_some() || is_chosen(mpi, |name| std::env::var(name).ok()) =>
            {
                Self::Site(device)
            }
            _ if hosts.is_empty() => Self::SharedMemory,
            Network::Auto if !is_open_mpi => Self::Site(None),
            _ if !is_open_mpi => Self::Tcp,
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

    pub fn is_site(&self) -> bool {
        matches!(self, Self::Site(_))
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
        let route = |network| Route::choose(network, &hosts, MpiImplementation::OpenMpi4).unwrap();
        assert_eq!(route(Network::Auto).name(), "MPI's own choice, with mlx5_0");
        assert_eq!(route(Network::Survivable).name(), "tcp");
    }
}
