//! Breadth-first search in an undirected graph: `bfs EDGES SOURCE OUTPUT`.
//!
//! It writes each vertex that the source reaches, with its distance. Vertex `v` belongs to rank
//! `v % ranks`, whose halo has a flag for it for each rank that has an edge to it.

mod edge_list;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use ftcore::{At, Error, Group, Job, Object, Op, Phase, Rank, Result, Step, Vector, Window};

fn main() -> std::process::ExitCode {
    ftcore::main(|job| {
        let usage = || Error::input("usage: bfs EDGES SOURCE OUTPUT, where SOURCE is a vertex");
        let arguments: Vec<_> = std::env::args_os().skip(1).collect();
        let [edges, source, output] = &arguments[..] else { return Err(usage()) };
        let source = source.to_str().and_then(|text| text.parse().ok()).ok_or_else(usage)?;
        bfs(job, edges.as_ref(), source, output.as_ref())
    })
}

/// Searches from `source`, one level a step.
pub fn bfs(job: &mut Job, edges: &Path, source: u64, output: &Path) -> Result<()> {
    // Nothing has a size until the graph is read.
    let search = Search {
        arcs: job.vector("arcs", Vec::new())?,
        halo: job.window("halo", 0)?,
        flagged: job.vector("flagged", Vec::new())?,
        frontier: job.vector("frontier", Vec::new())?,
        distances: job.object("distances", BTreeMap::new())?,
    };
    job.phases(u64::MAX, |step| match step.phase() {
        Phase::Setup => search.set_up(step, edges, source),
        Phase::Step(level) => search.expand(step, level),
        Phase::Finish => search.write(step, output),
        Phase::Repair => Err(Error::beyond_repair("the search keeps no checksums")),
    })
}

struct Search {
    /// Sorted: a vertex of this rank, a neighbour's rank, and that neighbour's place in its halo.
    arcs: Vector<[u64; 3]>,
    halo: Window<u8>,
    /// The vertex that each flag of the halo stands for.
    flagged: Vector<u64>,
    frontier: Vector<u64>,
    distances: Object<BTreeMap<u64, u64>>,
}

impl Search {
    fn set_up(&self, step: &mut Step, path: &Path, source: u64) -> Result<()> {
        let (all, me, ranks) = (Group::all(), step.rank().index(), step.ranks());
        let owner = |vertex: u64| (vertex % ranks as u64) as usize;

        let mut shares = vec![Vec::new(); ranks];
        if me == 0 {
            let edges = edge_list::read(path)?;
            if !edges.as_flattened().contains(&source) {
                return Err(Error::input(format!("{} has no vertex {source}", path.display())));
            }
            for [a, b] in edges {
                shares[owner(a)].push([a, b]);
                shares[owner(b)].push([b, a]);
            }
        }
        let edges = step.all_to_all(&all, &shares)?.concat();

        // Each rank asks the owners of its neighbours for flags, and learns where those start.
        let mut wanted = vec![Vec::new(); ranks];
        edges.iter().for_each(|&[_, to]| wanted[owner(to)].push(to));
        for vertices in &mut wanted {
            vertices.sort_unstable();
            vertices.dedup();
        }
        let (mut flagged, mut starts) = (Vec::new(), Vec::new());
        for vertices in step.all_to_all(&all, &wanted)? {
            starts.push(vec![flagged.len()]);
            flagged.extend(vertices);
        }
        let starts = step.all_to_all(&all, &starts)?.concat();
        step.resize(&self.halo, flagged.len())?;
        *step.local_mut(&self.flagged)? = flagged;

        let mut arcs = step.local_mut(&self.arcs)?;
        for [from, to] in edges {
            let place = starts[owner(to)] + wanted[owner(to)].partition_point(|&other| other < to);
            arcs.push([from, owner(to) as u64, place as u64]);
        }
        arcs.sort_unstable();
        if owner(source) == me {
            step.local_mut(&self.frontier)?.push(source);
            step.local_mut(&self.distances)?.insert(source, 0);
        }
        Ok(())
    }

    fn expand(&self, step: &mut Step, level: u64) -> Result<()> {
        let mut places = vec![Vec::new(); step.ranks()];
        let arcs = step.local(&self.arcs)?;
        for vertex in step.local_mut(&self.frontier)?.drain(..) {
            let own = arcs[arcs.partition_point(|arc| arc[0] < vertex)..].iter();
            for &[_, rank, place] in own.take_while(|arc| arc[0] == vertex) {
                places[rank as usize].push(place as usize);
            }
        }
        drop(arcs);
        for (rank, places) in places.iter().enumerate().filter(|(_, places)| !places.is_empty()) {
            step.put(&self.halo, Rank::new(rank), At::indexed(places, 1), &vec![1; places.len()])?;
        }
        step.gsync()?;

        let mut found = [self.visit_flagged(step, level + 1)?];
        step.close_with(&mut found, Op::Sum)?;
        if found == [0] {
            step.stop();
        }
        Ok(())
    }

    /// Makes the flagged vertices that are new the frontier, and counts them.
    fn visit_flagged(&self, step: &Step, distance: u64) -> Result<u64> {
        let (halo, flagged) = (step.local(&self.halo)?, step.local(&self.flagged)?);
        let mut frontier = step.local_mut(&self.frontier)?;
        let mut distances = step.local_mut(&self.distances)?;
        for (_, &vertex) in halo.iter().zip(flagged.iter()).filter(|(flag, _)| **flag != 0) {
            distances.entry(vertex).or_insert_with(|| {
                frontier.push(vertex);
                distance
            });
        }
        Ok(frontier.len() as u64)
    }

    fn write(&self, step: &mut Step, path: &Path) -> Result<()> {
        let own: Vec<_> = step.local(&self.distances)?.iter().map(|(&v, &d)| [v, d]).collect();
        let mut all = step.gather(&Group::all(), Rank::new(0), &own)?.concat();
        if step.rank().index() != 0 {
            return Ok(());
        }
        all.sort_unstable();
        step.digest(0, &all);
        step.result("reached", all.len());
        // A kill never leaves half a file under the real name, and a repeat writes the same.
        let text: String = all.iter().map(|[v, distance]| format!("{v} {distance}\n")).collect();
        let mut partial = path.as_os_str().to_owned();
        partial.push(".partial");
        fs::write(&partial, text)
            .and_then(|()| fs::rename(&partial, path))
            .map_err(|error| Error::input(format!("cannot write {}: {error}", path.display())))
    }
}
