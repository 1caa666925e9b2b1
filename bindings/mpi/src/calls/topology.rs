//! Cartesian and graph topologies. Ranks are never reordered.

use std::ffi::c_int;

use bytemuck::{cast_slice, pod_collect_to_vec};
use ftcore::messaging::{Comm, Members};

use crate::communicator::{CommTopology, Communicator};
use crate::host::*;
use crate::layer::Layer;

/// A Cartesian topology.
struct Grid<'a> {
    dims: &'a [c_int],
    periods: &'a [bool],
}

impl<'a> Grid<'a> {
    fn of(on: &'a Communicator) -> Outcome<Self> {
        match on.topology.as_deref() {
            Some(CommTopology::Cartesian { dims, periods }) => Ok(Self { dims, periods }),
            _ => Err(ERR_TOPOLOGY),
        }
    }

    fn coordinates(&self, rank: c_int) -> Vec<c_int> {
        let below = |axis: usize| self.dims[axis + 1..].iter().product::<c_int>();
        self.dims.iter().enumerate().map(|(axis, len)| rank / below(axis) % len).collect()
    }

    /// `None` beyond an edge that does not wrap.
    fn rank(&self, coordinates: &[c_int]) -> Option<c_int> {
        self.dims.iter().zip(self.periods).zip(coordinates).try_fold(
            0,
            |rank, ((&len, &wraps), &at)| {
                (wraps || (0..len).contains(&at)).then(|| rank * len + at.rem_euclid(len))
            },
        )
    }

    fn shift(&self, rank: c_int, axis: usize, distance: c_int) -> c_int {
        let mut coordinates = self.coordinates(rank);
        coordinates[axis] += distance;
        self.rank(&coordinates).unwrap_or(PROC_NULL)
    }
}

fn size_of_grid(dims: &[c_int]) -> Outcome<c_int> {
    let grow = |size: c_int, &len: &c_int| size.checked_mul(len).filter(|_| len >= 0);
    dims.iter().try_fold(1, grow).ok_or(ERR_DIMS)
}

fn graph(on: &Communicator) -> Outcome<(&[c_int], &[c_int])> {
    match on.topology.as_deref() {
        Some(CommTopology::Graph { index, edges }) => Ok((index, edges)),
        _ => Err(ERR_TOPOLOGY),
    }
}

fn graph_neighbors(on: &Communicator, rank: c_int) -> Outcome<&[c_int]> {
    let (index, edges) = graph(on)?;
    let end = *index.get(rank as usize).ok_or(ERR_RANK)?;
    Ok(&edges[if rank == 0 { 0 } else { index[rank as usize - 1] as usize }..end as usize])
}

type Edges = [Vec<(c_int, c_int)>; 2];

fn distributed(on: &Communicator) -> Outcome<(&Edges, bool)> {
    match on.topology.as_deref() {
        Some(CommTopology::Distributed { neighbors, is_weighted }) => Ok((neighbors, *is_weighted)),
        _ => Err(ERR_TOPOLOGY),
    }
}

/// This rank's sources and destinations, in the order of a neighbourhood collective's blocks.
pub fn neighbors(on: &Communicator) -> Outcome<[Vec<c_int>; 2]> {
    let both = match on.topology.as_deref().ok_or(ERR_TOPOLOGY)? {
        CommTopology::Distributed { neighbors, .. } => {
            return Ok(neighbors
                .each_ref()
                .map(|edges| edges.iter().map(|&(rank, _)| rank).collect()));
        }
        CommTopology::Graph { .. } => graph_neighbors(on, on.rank())?.to_vec(),
        CommTopology::Cartesian { dims, periods } => {
            let sides = |axis| {
                [-1, 1].map(|distance| Grid { dims, periods }.shift(on.rank(), axis, distance))
            };
            (0..dims.len()).flat_map(sides).collect()
        }
    };
    Ok([both.clone(), both])
}

/// Ranks with their weights, which are 1 if there are none.
///
/// # Safety
/// `ranks` has `len` numbers. So has `weights`, unless it is `MPI_UNWEIGHTED`.
unsafe fn weighted(ranks: *const c_int, weights: *const c_int, len: usize) -> Vec<(c_int, c_int)> {
    // SAFETY: each array that is read has `len` numbers.
    unsafe {
        let weights = if weights == ftcore_unweighted() { &[] } else { array(weights, len) };
        array(ranks, len)
            .iter()
            .enumerate()
            .map(|(index, &rank)| (rank, weights.get(index).map_or(1, |&w| w)))
            .collect()
    }
}

impl Layer {
    /// The first `size` ranks of `parent`, with this topology.
    fn with_topology(
        &self,
        parent: MPI_Comm,
        size: Option<c_int>,
        topology: CommTopology,
    ) -> Outcome<MPI_Comm> {
        let on = self.communicators.get(parent)?;
        let all = &on.intra()?.members;
        let members = all.get(..size.map_or(all.len(), |size| size as usize)).ok_or(ERR_ARG)?;
        let context = on.comm.derive_context(0);
        let comm = (on.comm.position < members.len()).then(|| {
            Comm::new(self.endpoint.clone(), context, Members::new(members.iter().copied()), None)
        });
        self.communicators.add(parent, comm, Some(topology))
    }
}

calls! {
    local fn MPI_Topo_test(comm: MPI_Comm, kind: *mut c_int) on comm, |layer| {
        *kind = match layer.communicators.get(comm)?.topology.as_deref() {
            None => UNDEFINED,
            Some(CommTopology::Cartesian { .. }) => CART,
            Some(CommTopology::Graph { .. }) => GRAPH,
            Some(CommTopology::Distributed { .. }) => DIST_GRAPH,
        };
        Ok(())
    }

    local fn MPI_Cart_create(
        comm: MPI_Comm, ndims: c_int, dims: *const c_int, periods: *const c_int, _reorder: c_int, new: *mut MPI_Comm,
    ) on comm, |layer| {
        let dims = array(dims, count_of(ndims)?).to_vec();
        let (size, periods) = (size_of_grid(&dims)?, array(periods, dims.len()).iter().map(|&wraps| wraps != 0).collect());
        layer.with_topology(comm, Some(size), CommTopology::Cartesian { dims, periods }).map(|handle| *new = handle)
    }

    local fn MPI_Cart_map(comm: MPI_Comm, ndims: c_int, dims: *const c_int, _periods: *const c_int, rank: *mut c_int) on comm, |layer| {
        let (own, size) = (layer.communicators.get(comm)?.rank(), size_of_grid(array(dims, count_of(ndims)?))?);
        *rank = if own < size { own } else { UNDEFINED };
        Ok(())
    }

    local fn MPI_Cartdim_get(comm: MPI_Comm, ndims: *mut c_int) on comm, |layer| {
        Grid::of(&*layer.communicators.get(comm)?).map(|grid| *ndims = grid.dims.len() as c_int)
    }

    local fn MPI_Cart_get(comm: MPI_Comm, room: c_int, dims: *mut c_int, periods: *mut c_int, coords: *mut c_int) on comm, |layer| {
        let on = layer.communicators.get(comm)?;
        let grid = Grid::of(&on)?;
        fill(dims, room, grid.dims.iter().copied());
        fill(periods, room, grid.periods.iter().map(|&wraps| wraps.into()));
        fill(coords, room, grid.coordinates(on.rank()));
        Ok(())
    }

    local fn MPI_Cart_rank(comm: MPI_Comm, coords: *const c_int, rank: *mut c_int) on comm, |layer| {
        let on = layer.communicators.get(comm)?;
        let grid = Grid::of(&on)?;
        grid.rank(array(coords, grid.dims.len())).map(|found| *rank = found).ok_or(ERR_ARG)
    }

    local fn MPI_Cart_coords(comm: MPI_Comm, rank: c_int, room: c_int, coords: *mut c_int) on comm, |layer| {
        let on = layer.communicators.get(comm)?;
        on.peer(rank)?.ok_or(ERR_RANK)?;
        Grid::of(&on).map(|grid| fill(coords, room, grid.coordinates(rank)))
    }

    local fn MPI_Cart_shift(comm: MPI_Comm, axis: c_int, distance: c_int, source: *mut c_int, dest: *mut c_int) on comm, |layer| {
        let on = layer.communicators.get(comm)?;
        let grid = Grid::of(&on)?;
        require((axis as usize) < grid.dims.len(), ERR_DIMS)?;
        [*source, *dest] = [-distance, distance].map(|distance| grid.shift(on.rank(), axis as usize, distance));
        Ok(())
    }

    local fn MPI_Cart_sub(comm: MPI_Comm, remain: *const c_int, new: *mut MPI_Comm) on comm, |layer| {
        let on = layer.communicators.get(comm)?;
        let grid = Grid::of(&on)?;
        let (remain, own) = (array(remain, grid.dims.len()), grid.coordinates(on.rank()));
        let is_alike = |rank| grid.coordinates(rank).iter().zip(&own).zip(remain).all(|((a, b), &kept)| kept != 0 || a == b);
        let members = Members::new(on.comm.members.iter().zip(0..).filter(|&(_, at)| is_alike(at)).map(|(&rank, _)| rank));
        let kept = (0..remain.len()).filter(|&axis| remain[axis] != 0);
        let (dims, periods) = kept.map(|axis| (grid.dims[axis], grid.periods[axis])).unzip();
        let part = Comm::new(layer.endpoint.clone(), on.comm.derive_context(members[0].index() as u64), members, None);
        layer.communicators.add(comm, Some(part), Some(CommTopology::Cartesian { dims, periods })).map(|handle| *new = handle)
    }

    local fn MPI_Graph_create(
        comm: MPI_Comm, nodes: c_int, index: *const c_int, edges: *const c_int, _reorder: c_int, new: *mut MPI_Comm,
    ) on comm, |layer| {
        let index = array(index, count_of(nodes)?).to_vec();
        let edges = array(edges, count_of(index.last().copied().unwrap_or(0))?).to_vec();
        layer.with_topology(comm, Some(nodes), CommTopology::Graph { index, edges }).map(|handle| *new = handle)
    }

    local fn MPI_Graph_map(comm: MPI_Comm, nodes: c_int, _index: *const c_int, _edges: *const c_int, rank: *mut c_int) on comm, |layer| {
        layer.communicators.get(comm).map(|on| *rank = if on.rank() < nodes { on.rank() } else { UNDEFINED })
    }

    local fn MPI_Graphdims_get(comm: MPI_Comm, nodes: *mut c_int, edges: *mut c_int) on comm, |layer| {
        graph(&*layer.communicators.get(comm)?).map(|all| (*nodes, *edges) = (all.0.len() as c_int, all.1.len() as c_int))
    }

    local fn MPI_Graph_get(comm: MPI_Comm, nodes: c_int, room: c_int, index: *mut c_int, edges: *mut c_int) on comm, |layer| {
        let on = layer.communicators.get(comm)?;
        fill(index, nodes, graph(&on)?.0.iter().copied());
        fill(edges, room, graph(&on)?.1.iter().copied());
        Ok(())
    }

    local fn MPI_Graph_neighbors_count(comm: MPI_Comm, rank: c_int, count: *mut c_int) on comm, |layer| {
        graph_neighbors(&*layer.communicators.get(comm)?, rank).map(|all| *count = all.len() as c_int)
    }

    local fn MPI_Graph_neighbors(comm: MPI_Comm, rank: c_int, room: c_int, ranks: *mut c_int) on comm, |layer| {
        graph_neighbors(&*layer.communicators.get(comm)?, rank).map(|all| fill(ranks, room, all.iter().copied()))
    }

    local fn MPI_Dist_graph_create_adjacent(
        comm: MPI_Comm, indegree: c_int, sources: *const c_int, source_weights: *const c_int,
        outdegree: c_int, dests: *const c_int, dest_weights: *const c_int,
        _info: MPI_Info, _reorder: c_int, new: *mut MPI_Comm,
    ) on comm, |layer| {
        let neighbors = [weighted(sources, source_weights, count_of(indegree)?), weighted(dests, dest_weights, count_of(outdegree)?)];
        let is_weighted = source_weights != ftcore_unweighted();
        layer.with_topology(comm, None, CommTopology::Distributed { neighbors, is_weighted }).map(|handle| *new = handle)
    }

    carried fn MPI_Dist_graph_create(
        comm: MPI_Comm, count: c_int, sources: *const c_int, degrees: *const c_int, dests: *const c_int,
        weights: *const c_int, _info: MPI_Info, _reorder: c_int, new: *mut MPI_Comm,
    ) on comm, |layer| {
        let (on, count) = (layer.communicators.get(comm)?, count_of(count)?);
        let starts = array(sources, count).iter().zip(array(degrees, count));
        let starts: Vec<_> = starts.flat_map(|(&source, &degree)| (0..degree).map(move |_| source)).collect();
        let ends = weighted(dests, weights, starts.len());
        let own: Vec<_> = starts.into_iter().zip(ends).map(|(from, (to, weight))| [from, to, weight]).collect();
        let all = layer.endpoint.block_on(on.intra()?.collective().all_gather(cast_slice(&own)));
        let all = pod_collect_to_vec::<u8, [c_int; 3]>(&all.concat());
        let at = |end: usize| all.iter().filter(|edge| edge[end] == on.rank()).map(|edge| (edge[1 - end], edge[2])).collect();
        let topology = CommTopology::Distributed { neighbors: [at(1), at(0)], is_weighted: weights != ftcore_unweighted() };
        layer.with_topology(comm, None, topology).map(|handle| *new = handle)
    }

    local fn MPI_Dist_graph_neighbors_count(comm: MPI_Comm, indegree: *mut c_int, outdegree: *mut c_int, flag: *mut c_int) on comm, |layer| {
        let on = layer.communicators.get(comm)?;
        let ([sources, dests], is_weighted) = distributed(&on)?;
        (*indegree, *outdegree, *flag) = (sources.len() as c_int, dests.len() as c_int, is_weighted.into());
        Ok(())
    }

    local fn MPI_Dist_graph_neighbors(
        comm: MPI_Comm, in_room: c_int, sources: *mut c_int, source_weights: *mut c_int,
        out_room: c_int, dests: *mut c_int, dest_weights: *mut c_int,
    ) on comm, |layer| {
        let on = layer.communicators.get(comm)?;
        let (neighbors, is_weighted) = distributed(&on)?;
        for (edges, (room, ranks, weights)) in neighbors.iter().zip([(in_room, sources, source_weights), (out_room, dests, dest_weights)]) {
            fill(ranks, room, edges.iter().map(|edge| edge.0));
            let has_weights = is_weighted && weights.cast_const() != ftcore_unweighted();
            fill(weights, room * c_int::from(has_weights), edges.iter().map(|edge| edge.1));
        }
        Ok(())
    }
}
