//! Making, asking about and freeing groups.

use std::ffi::c_int;

use ftcore::Rank;
use ftcore::messaging::Members;

use crate::host::*;
use crate::layer::Layer;

/// A first position, a last one and a stride.
type Range = [c_int; 3];

/// Gives `same` for the same members in the same order.
pub fn compare(a: &Members, b: &Members, same: c_int) -> c_int {
    if a[..] == b[..] {
        same
    } else if a.len() == b.len() && those_of(a, b, false).next().is_none() {
        SIMILAR
    } else {
        UNEQUAL
    }
}

/// The members of `a` that are in `b`, or those that are not.
fn those_of(a: &Members, b: &Members, are_in: bool) -> impl Iterator<Item = Rank> {
    a.iter().copied().filter(move |&rank| b.position_of(rank).is_some() == are_in)
}

fn position(members: &Members, rank: Rank) -> c_int {
    members.position_of(rank).map_or(UNDEFINED, |at| at as c_int)
}

fn listed(positions: &[c_int]) -> impl Iterator<Item = i64> {
    positions.iter().map(|&at| at.into())
}

fn spanned(ranges: &[Range]) -> Outcome<impl Iterator<Item = i64>> {
    let ranges = ranges.iter().map(|range| range.map(i64::from));
    let leads_there =
        |[first, last, stride]: [i64; 3]| stride != 0 && (last - first) * stride.signum() >= 0;
    require(ranges.clone().all(leads_there), ERR_ARG)?;
    Ok(ranges.flat_map(|[first, last, stride]| {
        (0..=(last - first) / stride).map(move |index| first + index * stride)
    }))
}

impl Layer {
    /// The group of the members at these positions, or of all the others.
    fn select(
        &self,
        group: MPI_Group,
        positions: impl Iterator<Item = i64>,
        includes: bool,
    ) -> Outcome<MPI_Group> {
        let all = self.groups.get(group)?;
        let mut left: Vec<_> = all.iter().copied().map(Some).collect();
        let take = |at| left.get_mut(at as usize).and_then(Option::take).ok_or(ERR_RANK);
        let named = positions.map(take).collect::<Outcome<Vec<_>>>()?;
        self.groups.add(if includes {
            Members::new(named)
        } else {
            Members::new(left.into_iter().flatten())
        })
    }
}

calls! {
    local fn MPI_Group_size(group: MPI_Group, size: *mut c_int) on COMM_WORLD, |layer| {
        layer.groups.get(group).map(|members| *size = members.len() as c_int)
    }

    local fn MPI_Group_rank(group: MPI_Group, rank: *mut c_int) on COMM_WORLD, |layer| {
        layer.groups.get(group).map(|members| *rank = position(&members, layer.endpoint.rank()))
    }

    local fn MPI_Group_translate_ranks(
        first: MPI_Group, count: c_int, ranks: *const c_int, second: MPI_Group, translated: *mut c_int,
    ) on COMM_WORLD, |layer| {
        let (from, to) = (layer.groups.get(first)?, layer.groups.get(second)?);
        let translate = |&at: &c_int| match from.get(at as usize) {
            Some(&rank) => Ok(position(&to, rank)),
            None => require(at == PROC_NULL, ERR_RANK).map(|()| PROC_NULL),
        };
        let all = array(ranks, count_of(count)?).iter().map(translate).collect::<Outcome<Vec<_>>>();
        all.map(|all| fill(translated, count, all))
    }

    local fn MPI_Group_compare(first: MPI_Group, second: MPI_Group, result: *mut c_int) on COMM_WORLD, |layer| {
        *result = compare(&*layer.groups.get(first)?, &*layer.groups.get(second)?, IDENT);
        Ok(())
    }

    local fn MPI_Group_union(first: MPI_Group, second: MPI_Group, new: *mut MPI_Group) on COMM_WORLD, |layer| {
        let (a, b) = (layer.groups.get(first)?, layer.groups.get(second)?);
        layer.groups.add(Members::new(a.iter().copied().chain(those_of(&b, &a, false)))).map(|made| *new = made)
    }

    local fn MPI_Group_intersection(first: MPI_Group, second: MPI_Group, new: *mut MPI_Group) on COMM_WORLD, |layer| {
        let (a, b) = (layer.groups.get(first)?, layer.groups.get(second)?);
        layer.groups.add(Members::new(those_of(&a, &b, true))).map(|made| *new = made)
    }

    local fn MPI_Group_difference(first: MPI_Group, second: MPI_Group, new: *mut MPI_Group) on COMM_WORLD, |layer| {
        let (a, b) = (layer.groups.get(first)?, layer.groups.get(second)?);
        layer.groups.add(Members::new(those_of(&a, &b, false))).map(|made| *new = made)
    }

    local fn MPI_Group_incl(group: MPI_Group, count: c_int, ranks: *const c_int, new: *mut MPI_Group) on COMM_WORLD, |layer| {
        layer.select(group, listed(array(ranks, count_of(count)?)), true).map(|made| *new = made)
    }

    local fn MPI_Group_excl(group: MPI_Group, count: c_int, ranks: *const c_int, new: *mut MPI_Group) on COMM_WORLD, |layer| {
        layer.select(group, listed(array(ranks, count_of(count)?)), false).map(|made| *new = made)
    }

    local fn MPI_Group_range_incl(group: MPI_Group, count: c_int, ranges: *const Range, new: *mut MPI_Group) on COMM_WORLD, |layer| {
        layer.select(group, spanned(array(ranges, count_of(count)?))?, true).map(|made| *new = made)
    }

    local fn MPI_Group_range_excl(group: MPI_Group, count: c_int, ranges: *const Range, new: *mut MPI_Group) on COMM_WORLD, |layer| {
        layer.select(group, spanned(array(ranges, count_of(count)?))?, false).map(|made| *new = made)
    }

    local fn MPI_Group_free(group: *mut MPI_Group) on COMM_WORLD, |layer| {
        layer.groups.free(&mut *group)
    }
}
