//! Keeps hwloc from searching for hardware that MPI will not use. The launcher and each process
//! would spend a third of their start on that.

use std::env;

type Variable = (&'static str, &'static str);

const PLUGINS: &str = "HWLOC_PLUGINS_BLACKLIST";
const NO_DISPLAYS: Variable = (PLUGINS, "hwloc_gl");
const NO_DEVICES: [Variable; 2] =
    [(PLUGINS, "hwloc_gl,hwloc_opencl,hwloc_pci"), ("HWLOC_COMPONENTS", "-linuxio,-pci")];

fn is_free((name, _): &Variable) -> bool {
    env::var_os(name).is_none()
}

/// For any launcher. The user's own setting stays.
pub fn without_displays() -> impl Iterator<Item = Variable> {
    [NO_DISPLAYS].into_iter().filter(is_free)
}

/// For a job that uses no network adapter but by sockets.
pub fn without_devices() -> impl Iterator<Item = Variable> {
    NO_DEVICES.into_iter().filter(is_free)
}

/// Lets the program's own use of hwloc see everything, once MPI has started.
pub fn restore() {
    let is_ours = |&(name, value): &Variable| env::var_os(name).is_some_and(|found| found == value);
    let ours = NO_DEVICES.into_iter().chain([NO_DISPLAYS]).filter(is_ours);
    crate::environment::remove(&Vec::from_iter(ours.map(|(name, _)| name)));
}
