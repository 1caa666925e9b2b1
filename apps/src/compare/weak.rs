//! Grows a problem with its ranks, so that a rank's data stays the same size.

use ftcore::{Error, Result};

use crate::child::{Workload, take};

/// The problem that is to `ranks` what `base` is to `fewest`. A user's program sizes itself.
pub fn grow(base: &Workload, fewest: usize, ranks: usize) -> Result<Workload> {
    let mut grown = base.clone();
    let factor = ranks as f64 / fewest as f64;
    let (name, root) = match base.app.as_str() {
        "dht" => ("inserts", 1.0),
        "pdgemm" => ("size", 2.0),
        "pcg" => ("poisson", 3.0),
        "fft3d" if ranks != fewest => return grow_grid(grown, fewest, ranks),
        _ => return Ok(grown),
    };
    let extents = take(&mut grown.flags, name).and_then(|size| extents(&size));
    let missing = || Error::input(format!("--weak needs --{name}, the size on the fewest ranks"));
    let scale = |extent| (extent as f64 * factor.powf(1.0 / root)).round().to_string();
    let size: Vec<_> = extents.ok_or_else(missing)?.into_iter().map(scale).collect();
    Ok(grown.with([format!("--{name}"), size.join("x")]))
}

fn extents(size: &str) -> Option<Vec<usize>> {
    size.split(['x', 'X']).map(|extent| extent.parse().ok()).collect()
}

/// Each prime factor goes to the shortest edge, which keeps the lengths easy to transform.
fn grow_grid(mut grown: Workload, fewest: usize, ranks: usize) -> Result<Workload> {
    if !ranks.is_multiple_of(fewest) {
        return Err(Error::input(format!(
            "--weak fft3d needs multiples of {fewest} ranks, not {ranks}"
        )));
    }
    let mut edges = match take(&mut grown.flags, "size").and_then(|size| extents(&size)) {
        Some(edges) => edges,
        None => {
            let class = take(&mut grown.flags, "class").unwrap_or("S".into());
            let problem = class.parse::<fft3d::Class>().map_err(Error::input)?.problem();
            grown.flags.extend(["--iterations".into(), problem.iterations.to_string()]);
            vec![problem.size.nx(), problem.size.ny(), problem.size.nz()]
        }
    };
    let mut factor = ranks / fewest;
    while let Some(prime) = (2..=factor).find(|&divisor| factor.is_multiple_of(divisor)) {
        edges
            .iter_mut()
            .rev()
            .min()
            .into_iter()
            .for_each(|edge| *edge = edge.saturating_mul(prime));
        factor /= prime;
    }
    let size: Vec<_> = edges.iter().map(usize::to_string).collect();
    Ok(grown.with(["--size".into(), size.join("x")]))
}
