//! Tries every choice on the machine, picks one, and simulates the protocols with it.

use ftcore::{Error, Protocol, Result, daly_interval};
use reliability::{Layout, daily_risk};
use serde::Serialize;

use super::Flags;
use super::break_even::BreakEven;
use super::costs::CostModel;
use super::outlook::{Simulator, Size};
use super::site::Site;

const SIZES: [usize; 6] = [1 << 10, 1 << 12, 1 << 14, 1 << 16, 1 << 18, 1 << 20];
/// A store holds the committed checkpoint and the next.
const STORED_SETS: f64 = 2.0;

/// One way to form groups.
#[derive(Clone, Serialize)]
pub struct Choice {
    /// `naive`, or the level that the placement is aware of.
    pub placement: String,
    #[serde(skip)]
    pub aware_of: usize,
    /// The size that was asked for.
    pub group: usize,
    /// The size that the machine allows.
    pub largest_group: usize,
    pub parity: usize,
    pub parity_share: f64,
    pub store_bytes_per_rank: u64,
    pub daily_risk: f64,
    #[serde(skip)]
    layout: Layout,
}

#[derive(Serialize)]
pub struct Recommendation {
    #[serde(flatten)]
    pub choice: Choice,
    pub meets_target: bool,
    /// The best that the simulation found for coordinated checkpoints.
    pub interval_seconds: f64,
    pub daly_interval_seconds: f64,
    pub job_mtbf_seconds: f64,
}

#[derive(Serialize)]
pub struct Prediction {
    /// Keeps a script from taking this for a measurement.
    kind: &'static str,
    pub machine: Site,
    pub costs: CostModel,
    pub target_risk: f64,
    pub choices: Vec<Choice>,
    pub recommendation: Recommendation,
    pub sizes: Vec<Size>,
    pub logging: BreakEven,
}

impl Prediction {
    pub fn new(flags: &Flags) -> Result<Self> {
        let costs = CostModel::new(flags)?;
        let site = Site::new(flags, costs.exposed())?;
        let choices = choices(flags, &site, &costs);
        let choice = pick(&choices, flags.risk)?.clone();
        let (ranks, mtbf) = (site.machine.count(0), site.mtbf());
        let catastrophic = mtbf * site.catastrophe_rate(&choice.layout, costs.exposed());
        let simulator = Simulator { site: &site, costs: &costs, catastrophic, seed: flags.seed };
        let simulate = |ranks| simulator.size(ranks);
        let own = simulate(ranks);
        let logging = BreakEven::new(&simulator, &own);
        let daly = daly_interval(costs.checkpoint_seconds.value, mtbf);
        let checkpoints = own.protocols.iter().find(|o| o.protocol == Protocol::Checkpoint);
        let recommendation = Recommendation {
            meets_target: choice.daily_risk <= flags.risk,
            choice,
            interval_seconds: checkpoints.and_then(|o| o.interval_seconds).unwrap_or(daly),
            daly_interval_seconds: daly,
            job_mtbf_seconds: mtbf,
        };
        let others = SIZES.into_iter().filter(|&size| size != ranks).map(simulate);
        let mut sizes: Vec<_> = others.chain([own]).collect();
        sizes.sort_by_key(|size| size.ranks);
        let target_risk = flags.risk;
        Ok(Self {
            kind: "prediction",
            machine: site,
            costs,
            target_risk,
            choices,
            recommendation,
            sizes,
            logging,
        })
    }
}

fn choices(flags: &Flags, site: &Site, costs: &CostModel) -> Vec<Choice> {
    let mut pairs: Vec<_> =
        flags.parity.iter().flat_map(|&m| flags.group.iter().map(move |&g| (m, g))).collect();
    pairs.sort_unstable();
    pairs.dedup();
    let choice = |(parity, group), aware_of: usize| {
        let layout = Layout::new(&site.machine, aware_of, group, parity)?;
        let store = STORED_SETS * costs.state_bytes.value * (1.0 + layout.parity_share());
        Some(Choice {
            placement: if aware_of == 0 { "naive" } else { &site.levels[aware_of].name }.into(),
            aware_of,
            group,
            largest_group: layout.group(),
            parity,
            parity_share: layout.parity_share(),
            store_bytes_per_rank: store as u64,
            daily_risk: daily_risk(site.catastrophe_rate(&layout, costs.exposed())),
            layout,
        })
    };
    let levels = 0..site.machine.levels();
    pairs.into_iter().flat_map(|pair| levels.clone().filter_map(move |k| choice(pair, k))).collect()
}

/// The least memory that meets the target, or else the least risk.
fn pick(choices: &[Choice], target: f64) -> Result<&Choice> {
    // Risks that differ only by rounding are equal, and then the lower level serves.
    let key = |c: &Choice| (c.daily_risk.max(target) as f32, c.parity_share, c.daily_risk as f32);
    let best = choices.iter().reduce(|best, next| if key(next) < key(best) { next } else { best });
    best.ok_or_else(|| {
        Error::input(
            "no group on this machine is larger than its parity: raise --group or lower --parity",
        )
    })
}
