//! Carries out what `mpirun`'s own flags have asked for, with the launcher that was found.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use ftcore_agent::binding::{CoreBinding, HardwareLevel};
use ftcore_agent::invocation::JobDescription;
use ftcore_proto::plan::Plan;
use ftcore_proto::settings::Network;

use super::launcher::Launcher;
use super::linkage::Linkage;
use super::route;

const BINDING_POLICY: &str = "OMPI_MCA_hwloc_base_binding_policy";
/// The transports that outlive a death.
const SURVIVABLE: [&str; 4] = ["self", "sm", "tcp", "vader"];

/// Whether a list of Open MPI's components, which may be of those to leave out, allows these.
fn allows(list: &str, mut components: impl Iterator<Item = impl AsRef<str>>) -> bool {
    let has = |name: &str| list.trim_start_matches('^').split(',').any(|it| it == name);
    components.all(|name| has(name.as_ref()) != list.starts_with('^'))
}

impl Launcher {
    fn parameter(&self, name: &str) -> Option<String> {
        self.asked.parameters.get(name).map(|value| value.to_string_lossy().into_owned())
    }

    /// The user's value for one of the launcher's variables, by a flag or in the environment.
    pub(super) fn setting(&self, name: &str) -> Option<String> {
        self.parameter(name).or_else(|| std::env::var(name).ok())
    }

    /// What the flags that set MPI up make of `--network auto`.
    pub fn network_asked_for(&self) -> Network {
        let implementation = self.mpirun.implementation;
        if route::is_chosen(implementation, |name| self.parameter(name)) {
            return Network::Site;
        }
        let Some(list) = self.parameter("OMPI_MCA_btl").filter(|_| implementation.is_open_mpi())
        else {
            return Network::Auto;
        };
        let has = |name| allows(&list, [name].iter());
        let is_survivable = list.split(',').all(|name| SURVIVABLE.contains(&name));
        match (has("tcp"), has("vader") || has("sm")) {
            _ if list.starts_with('^') && allows(&list, SURVIVABLE.iter()) => Network::Auto,
            (true, false) if is_survivable => Network::Tcp,
            (true, true) if is_survivable => Network::Survivable,
            _ => Network::Site,
        }
    }

    /// Leaves out those of our settings for MPI that the user's flags contradict.
    pub(super) fn yield_to_user(
        &self,
        mut ours: Vec<(String, OsString)>,
    ) -> Vec<(String, OsString)> {
        ours.retain(|(name, value)| {
            self.parameter(name).is_none_or(|theirs| {
                theirs.starts_with('^') && allows(&theirs, value.to_string_lossy().split(','))
            })
        });
        ours
    }

    /// What the agents of a launch are told. `launcher` has all its other variables. The rest is as
    /// `Executable::runnable` takes it.
    pub(super) fn describe(
        &self,
        plan: &Plan,
        launcher: &Command,
        directory: &Path,
        is_local: bool,
    ) -> io::Result<JobDescription> {
        let mut contexts = self.asked.contexts.clone();
        for (number, (context, program)) in
            contexts.iter_mut().skip(1).zip(&self.others).enumerate()
        {
            let directory = directory.join(format!("program-{number}"));
            context.words[0] = program.runnable(&directory, is_local)?.into();
        }
        for (name, list) in contexts.iter_mut().flat_map(|context| &mut context.variables) {
            if name == "LD_PRELOAD" || name == "LD_LIBRARY_PATH" {
                *list = OsString::from_iter([our_part(launcher, name), list.clone()]);
            }
        }
        let (mut mapping, is_open_mpi) = (self.asked.mapping, self.mpirun.binds_unasked());
        let is_native = match self.linkage {
            Linkage::Native | Linkage::OwnMpi => true,
            Linkage::Mpi | Linkage::OpenShmem(_) => false,
            Linkage::Unknown => !plan.settings.own_mpi,
        };
        let (ranks, is_asked) = (plan.settings.ranks, mapping.is_binding_chosen());
        let binding = match std::env::var(BINDING_POLICY) {
            _ if is_asked => mapping.binding(ranks, is_open_mpi),
            _ if !self.binds_unasked => None,
            // The site's policy is a default too. One that we cannot follow leaves the ranks unbound.
            Ok(policy) => (mapping.bind_to(&policy).ok())
                .and_then(|()| mapping.binding(ranks, is_open_mpi))
                .map(|binding| CoreBinding { limit: Some(HardwareLevel::Core), ..binding }),
            Err(_) => mapping.binding(ranks, is_open_mpi),
        };
        Ok(JobDescription {
            contexts,
            binding,
            reports_binding: self.asked.reports_binding,
            native_threads: is_native.then_some(plan.threads),
        })
    }
}

/// What has been put before the user's own list of libraries or directories, with its colon.
fn our_part(launcher: &Command, name: &OsStr) -> OsString {
    let given = launcher.get_envs().find(|&(other, _)| other == name).and_then(|(_, list)| list);
    let inherited = std::env::var_os(name).unwrap_or_default();
    let ours = given.and_then(|list| list.as_bytes().strip_suffix(inherited.as_bytes()));
    match ours.unwrap_or_default() {
        ours @ ([] | [.., b':']) => OsStr::from_bytes(ours).into(),
        ours => [OsStr::from_bytes(ours), OsStr::new("")].join(OsStr::new(":")),
    }
}
