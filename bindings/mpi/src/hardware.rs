//! Splits a communicator by the hardware that its ranks are bound to.

use std::ffi::{CStr, c_int};

use ftcore::messaging::{Comm, HardwareLevel, Processors, hash};
use ftcore_os::connection::host_name;

use crate::host::*;

const RESOURCE: &CStr = c"mpi_hw_resource_type";

/// From the largest to the smallest, with the names that a hint may have for each.
const LEVELS: [(HardwareLevel, &[&CStr]); 7] = [
    (HardwareLevel::Host, &[c"mpi_shared_memory", c"Machine", c"Node", c"Host"]),
    (HardwareLevel::Socket, &[c"Package", c"Socket"]),
    (HardwareLevel::Numa, &[c"NUMANode", c"NUMA"]),
    (HardwareLevel::L3Cache, &[c"L3Cache", c"L3uCache"]),
    (HardwareLevel::L2Cache, &[c"L2Cache", c"L2uCache"]),
    (HardwareLevel::Core, &[c"Core", c"L1Cache", c"L1dCache"]),
    (HardwareLevel::Thread, &[c"PU", c"HWThread"]),
];

#[derive(Clone, Copy)]
enum Kind {
    /// One of Open MPI's. A rank that is not bound within such a part is alone.
    By(HardwareLevel),
    All,
    Guided,
    Unguided,
    Nobody,
}

/// By the numbers that the host's `mpi.h` gives them, in all its versions.
fn kind_of(number: c_int) -> Outcome<Kind> {
    use HardwareLevel::*;
    use Kind::*;
    let kinds: &[Kind] = match cfg!(open_mpi) {
        true => &[
            By(Host),
            By(Thread),
            By(Core),
            By(Core),
            By(L2Cache),
            By(L3Cache),
            By(Socket),
            By(Numa),
            By(Host),
            By(Host),
            All,
            All,
            Unguided,
            Guided,
            Guided,
        ],
        // The last two are by a resource and by the network, which need a hint as well.
        false => &[By(Host), Guided, Unguided, Guided, Guided],
    };
    let kind = number.checked_sub(COMM_TYPE_SHARED).and_then(|index| kinds.get(index as usize));
    kind.copied().or((number == UNDEFINED).then_some(Nobody)).ok_or(ERR_ARG)
}

/// A name for the part at `level` that this rank is bound within. A replay gets the first run's.
fn color(comm: &Comm, level: HardwareLevel) -> Outcome<Option<u64>> {
    let part = match level {
        HardwareLevel::Host => Some(0),
        _ => Processors::allowed().map_err(|_| ERR_OTHER)?.enclosing(level),
    };
    let name = |part| hash::of_words(&[hash::of_bytes(host_name().as_bytes()), part as u64]) | 1;
    let mut color = [part.map_or(0, name)];
    comm.endpoint.read(&mut color);
    Ok(Some(color[0]).filter(|&it| it != 0))
}

/// `split` gives the part of those with one color. Returns this rank's, and any name for its hint.
pub fn split(
    comm: &Comm,
    (kind, info): (c_int, MPI_Info),
    split: impl Fn(Option<u64>) -> Option<Comm>,
) -> Outcome<(Option<Comm>, Option<&'static CStr>)> {
    Ok(match kind_of(kind)? {
        Kind::By(level) => (split(color(comm, level)?.or(Some(2 * comm.position as u64))), None),
        Kind::All => (split(Some(0)), None),
        Kind::Nobody => (split(None), None),
        Kind::Guided => {
            let given = hint(info, RESOURCE)?.unwrap_or_default();
            let given = given.to_bytes().strip_prefix(b"hwloc://").unwrap_or(given.to_bytes());
            let is_given = |name: &&CStr| name.to_bytes().eq_ignore_ascii_case(given);
            let level = LEVELS
                .iter()
                .find_map(|(level, names)| Some((*level, names.iter().copied().find(is_given)?)));
            let own = level.map(|(level, _)| color(comm, level)).transpose()?.flatten();
            (split(own), level.map(|(_, name)| name))
        }
        // The largest parts that are not all of it.
        Kind::Unguided => {
            for (level, names) in LEVELS {
                let part = split(color(comm, level)?);
                if part.as_ref().is_none_or(|part| part.members.len() < comm.members.len()) {
                    return Ok((part, Some(names[0])));
                }
            }
            (None, None)
        }
    })
}

pub fn note_resource(comm: MPI_Comm, name: &CStr) -> Outcome {
    // SAFETY: the texts end in a NUL, and the handles are the host's.
    unsafe {
        let mut info = out(|info| ffi::PMPI_Info_create(info))?;
        let set = checked(ffi::PMPI_Info_set(info, RESOURCE.as_ptr(), name.as_ptr()));
        set.and_then(|()| checked(ffi::PMPI_Comm_set_info(comm, info)))
            .and(checked(ffi::PMPI_Info_free(&mut info)))
    }
}
