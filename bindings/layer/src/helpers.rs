//! The other processes of a rank's command, of which an image has nothing.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::{env, fs};

use ftcore::messaging::family;
use ftcore_os::connection::PARENT_VARIABLE;
use ftcore_os::pid;

/// A restored process has another than its image had.
#[unsafe(link_section = "ftcore_apart")]
static AGENT: OnceLock<Option<u32>> = OnceLock::new();

pub(crate) fn note_agent() {
    AGENT.get_or_init(|| env::var(PARENT_VARIABLE).ok()?.parse().ok());
}

/// The pipe that a descriptor is an end of, and whether that end reads.
fn pipe_end(process: u32, descriptor: i32) -> Option<(PathBuf, bool)> {
    let path = format!("/proc/{process}/fd/{descriptor}");
    let pipe = fs::read_link(&path)
        .ok()
        .filter(|it| it.as_os_str().as_encoded_bytes().starts_with(b"pipe:"))?;
    Some((pipe, fs::symlink_metadata(path).ok()?.mode() & libc::S_IRUSR != 0))
}

/// A replacement runs the command again, and so has its scripts. It does not have what a helper has
/// learnt from the program since, unless that has passed it on at once.
pub(crate) fn check() -> Result<(), String> {
    let own = pid::own();
    let agent = AGENT.get().copied().flatten().ok_or("the process does not know its agent")?;
    let lineage = family::lineage_below(agent, own);
    let name = |process| family::name_if_alive(process);
    let is_helper = |&process: &u32| !lineage.contains(&process) && !family::is_relay(process);
    if let Some(helper) = pid::descendants_of(agent).into_iter().filter(is_helper).find_map(name) {
        return Err(format!("`{helper}` runs beside the program"));
    }
    let ends = |process| {
        pid::descriptors_of(process).into_iter().filter_map(move |it| pipe_end(process, it))
    };
    for &script in &lineage[1..] {
        let written = Vec::from_iter(ends(own).filter(|(_, reads)| !reads).map(|(pipe, _)| pipe));
        if ends(script).any(|(pipe, reads)| reads && written.contains(&pipe)) {
            return Err(format!(
                "`{}` reads what the program writes",
                name(script).unwrap_or_default()
            ));
        }
    }
    Ok(())
}
