//! The 7-point Laplacian on a cube, with Dirichlet boundaries, in natural order.

use std::ops::Range;

use crate::rows::Rows;

/// Keeps the count of non-zeros within 64 bits.
pub(crate) const LONGEST_EDGE: usize = 1_000_000;

pub(crate) fn nonzeros(edge: usize) -> u64 {
    nonzeros_before(edge, edge.pow(3))
}

/// Seven for each earlier row, less one for each face of the cube that its point lies on.
pub(crate) fn nonzeros_before(edge: usize, row: usize) -> u64 {
    let on_faces = |stride: usize| {
        let (periods, rest) = (row / (stride * edge), row % (stride * edge));
        2 * periods * stride + rest.min(stride) + rest.saturating_sub(stride * (edge - 1))
    };
    (7 * row - on_faces(1) - on_faces(edge) - on_faces(edge * edge)) as u64
}

pub(crate) fn rows(edge: usize, range: Range<usize>) -> Rows {
    let entries = nonzeros_before(edge, range.end) - nonzeros_before(edge, range.start);
    let mut rows = Rows::with_capacity(range.clone(), entries as usize);
    for row in range {
        let axes = [1, edge, edge * edge].map(|stride| (stride, row / stride % edge));
        let before =
            axes.iter().rev().filter(|(_, at)| *at > 0).map(|(stride, _)| (row - stride, -1.0));
        let after =
            axes.iter().filter(|(_, at)| at + 1 < edge).map(|(stride, _)| (row + stride, -1.0));
        rows.push(before.chain([(row, 6.0)]).chain(after));
    }
    rows
}
