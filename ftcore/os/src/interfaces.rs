//! This host's links to others.

use std::net::Ipv4Addr;

use if_addrs::IfAddr;

/// Interfaces for containers and virtual machines. They come and go, and lead to no other host.
const INWARD: [&str; 6] = ["docker", "virbr", "veth", "br-", "cni", "podman"];

pub struct Interface {
    pub name: String,
    pub address: Ipv4Addr,
    prefix: u8,
}

impl Interface {
    /// Those that have an IPv4 address and a carrier, in the kernel's order.
    pub fn all_up() -> Vec<Self> {
        let all = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
        let outward =
            all.filter(|i| !i.is_loopback() && !INWARD.iter().any(|n| i.name.starts_with(n)));
        let up = outward.filter(if_addrs::Interface::is_oper_up).filter_map(|i| match i.addr {
            IfAddr::V4(v4) => Some(Self { name: i.name, address: v4.ip, prefix: v4.prefixlen }),
            IfAddr::V6(_) => None,
        });
        up.collect()
    }

    fn network_of(&self, address: Ipv4Addr) -> Ipv4Addr {
        (address.to_bits() & !u32::MAX.checked_shr(self.prefix.into()).unwrap_or(0)).into()
    }

    pub fn is_beside(&self, address: Ipv4Addr) -> bool {
        self.network_of(address) == self.network_of(self.address)
    }

    /// Such as `10.0.1.0/24`.
    pub fn subnet(&self) -> String {
        format!("{}/{}", self.network_of(self.address), self.prefix)
    }
}
