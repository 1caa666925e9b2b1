//! Settles where a job runs and what carries its traffic, before anything is planned.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use ftcore_os::connection;
use ftcore_proto::error::Result;
use ftcore_proto::plan::Plan;
use ftcore_proto::settings::Network;

use super::survey::RemoteCommand;
use crate::hosts::allocation;
use crate::hosts::capacity::{self, Footprint};
use crate::hosts::facts::HostFacts;
use crate::hosts::workspace::{Workspace, store_parents};
use crate::mpirun::default_hosts;
use crate::mpirun::labels::Labels;
use crate::mpirun::launcher::Launcher;
use crate::mpirun::route::Route;
use crate::options::Options;

/// The first visit may take this many times the patience.
const FIRST_SURVEY: u32 = 3;

/// Completes the hosts and the topology in `options`, and gives the launcher its route. Returns
/// what the hosts have, or nothing for a job on this host alone.
pub(crate) fn settle(
    options: &mut Options,
    launcher: &mut Launcher,
    directory: &Path,
    warnings: &mut Vec<String>,
) -> Result<Vec<HostFacts>> {
    let allocated = allocation::hosts()?;
    let is_allocation = options.hosts.is_empty() && !allocated.is_empty();
    if is_allocation {
        options.take_allocation(allocated.clone())?;
    } else if options.hosts.is_empty() {
        default_hosts::find(launcher)?.into_iter().for_each(|it| options.take_default_hosts(it));
    }
    options.count_ranks()?;
    let unset = options.mpirun.unset.iter();
    warnings.extend(unset.map(|name| format!("{name} is not set, and so is not passed on")));
    if allocated.len() > 1 && options.topology.0.is_empty() {
        options.topology =
            allocation::topology().map_err(|why| warnings.push(why)).unwrap_or_default().into();
    }
    let parents = store_parents(options.store_dir.as_deref());
    let own = connection::host_name();
    let own_names = ["localhost", "127.0.0.1", &own, own.split('.').next().unwrap_or_default()];
    let facts = match &mut options.hosts[..] {
        [] => Vec::new(),
        [only] if allocated.len() < 2 && own_names.contains(&&*only.name) => {
            only.own_name.clone_from(&own);
            Vec::new()
        }
        // A node that has failed stays in an allocation that has --no-kill.
        _ => RemoteCommand::new(launcher, directory, options.patience.saturating_mul(FIRST_SURVEY))
            .survey(&mut options.hosts, &parents, is_allocation.then_some(warnings))?,
    };
    options.fit_slots(&facts)?;
    // Hosts that share a machine would all bind to its first cores.
    let kernels: BTreeSet<_> = facts.iter().map(|host| &host.kernel).collect();
    launcher.binds_unasked &= kernels.len() == facts.len();
    if options.network == Network::Auto {
        options.network = launcher.network_asked_for();
    }
    launcher.route = Route::choose(options.network, &facts, launcher.mpirun.implementation)?;
    Ok(facts)
}

/// Fits the job to its hosts, and moves its directory to where there is room. Returns a warning if
/// that is not the usual place.
pub(crate) fn occupy(
    options: &Options,
    plan: &mut Plan,
    footprint: Footprint,
    hosts: &[HostFacts],
    launcher: Option<&mut Launcher>,
    workspace: &mut Workspace,
) -> Result<Option<String>> {
    let parents = store_parents(options.store_dir.as_deref());
    let fit = capacity::fit(plan, footprint, hosts, &parents, launcher.is_some())?;
    workspace.move_to(&parents[fit.parent])?;
    if let Some(launcher) = launcher {
        launcher.memory = fit.memory;
        launcher.labels = Labels::open(options, launcher.mpirun.implementation)?.map(Arc::new);
        let cores = options.mpirun.mapping.cores_asked_for().filter(|_| options.threads.is_none());
        plan.threads = plan.threads.min(cores.unwrap_or(usize::MAX));
        let (own, directory) = (connection::host_name(), workspace.path().to_owned());
        let others = options.hosts.iter().filter(|host| host.own_name != own);
        let others: Vec<_> = others.map(|host| &*host.name).collect();
        RemoteCommand::new(launcher, &directory, plan.settings.patience)
            .sweep_if_killed(&others, &mut workspace.janitor)?;
    }
    Ok(fit.warning)
}
