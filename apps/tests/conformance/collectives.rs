//! Collectives, over all ranks and over subgroups.

use ftcore::{Group, Op, Rank, Result, Step};

use crate::{RANKS, conforms, steps};

fn every_collective(step: &mut Step, group: &Group, members: &[usize]) -> Result<()> {
    let (own, root) = (step.rank().index(), Rank::new(members[members.len() - 1]));
    let part = |rank: usize| vec![rank as u16; 20_000 * rank];
    let parts: Vec<_> = members.iter().map(|&rank| part(rank)).collect();
    step.barrier(group)?;

    let mut data = vec![own as u64; 40_000];
    step.broadcast(group, root, &mut data)?;
    assert!(data.iter().all(|&value| value == root.index() as u64));

    let gathered = step.gather(group, root, &part(own))?;
    assert!(if step.rank() == root { gathered == parts } else { gathered.is_empty() });
    assert!(step.all_gather(group, &part(own))? == parts);

    let outgoing: Vec<_> = members.iter().map(|&to| vec![10 * own + to; to]).collect();
    let incoming: Vec<_> = members.iter().map(|&from| vec![10 * from + own; own]).collect();
    assert_eq!(step.all_to_all(group, &outgoing)?, incoming);

    let mut bits = [1_u32 << own];
    step.reduce(group, root, &mut bits, Op::Or)?;
    let all: u32 = members.iter().map(|rank| 1 << rank).sum();
    assert_eq!(bits, [if step.rank() == root { all } else { 1 << own }]);

    let mut sums = [own as f64 + 0.5, 1.0];
    step.all_reduce(group, &mut sums, Op::Sum)?;
    assert_eq!(sums, [members.iter().map(|&rank| rank as f64 + 0.5).sum(), members.len() as f64]);
    Ok(())
}

#[test]
fn every_collective_on_all_ranks_and_on_subgroups() {
    conforms(|job| {
        steps(job, 1, |step| {
            every_collective(step, &Group::all(), &[0, 1, 2])?;
            let groups: [&[usize]; 4] = [&[2, 0], &[1], &[1, 2], &[2, 0, 1]];
            for members in groups {
                if members.contains(&step.rank().index()) {
                    let group = Group::new(members.iter().copied().map(Rank::new));
                    every_collective(step, &group, members)?;
                }
            }
            let mut largest = [step.rank().index() as i64];
            step.close_with(&mut largest, Op::Max)?;
            assert_eq!(largest, [RANKS as i64 - 1]);
            Ok(())
        })
    });
}
