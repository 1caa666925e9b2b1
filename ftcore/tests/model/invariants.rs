//! What must hold of the races' outcomes, whichever way they went. One checker an invariant.

use crate::races::{COUNTER, LEDGER, Outcome, Record, TESTIMONY, TOKEN, advance, testimony};

/// Panics unless some sequential order of the races explains all records.
pub fn check(records: &[Record]) {
    for (target, record) in records.iter().enumerate() {
        let outcomes: Vec<_> = (records.iter().enumerate())
            .flat_map(|(rank, record)| record.journal.iter().map(move |entry| (rank, entry)))
            .filter_map(|(rank, &(at, outcome))| (at == target).then_some((rank, outcome)))
            .collect();
        tickets_are_a_permutation(&outcomes, record.window[COUNTER]);
        counter_never_goes_back(&outcomes, record.window[COUNTER]);
        tokens_form_one_chain(&outcomes, record.window[TOKEN]);
        ledger_replays_in_its_recorded_order(&outcomes, &record.window[LEDGER..][..2]);
    }
    for rank in 0..records.len() {
        witnesses_agree_with_the_journal(records, rank);
    }
}

fn tickets_are_a_permutation(outcomes: &[(usize, Outcome)], counter: u64) {
    let mut tickets = Vec::new();
    for (_, outcome) in outcomes {
        if let Outcome::Ticket(ticket) = outcome {
            tickets.push(*ticket);
        }
    }
    tickets.sort_unstable();
    assert!(tickets.iter().copied().eq(0..counter), "a counter at {counter} gave out {tickets:?}");
}

fn counter_never_goes_back(outcomes: &[(usize, Outcome)], counter: u64) {
    for of_rank in outcomes.chunk_by(|a, b| a.0 == b.0) {
        let mut least = 0;
        for (rank, outcome) in of_rank {
            let (seen, after) = match *outcome {
                Outcome::Ticket(ticket) => (ticket, ticket + 1),
                Outcome::Counter(seen) => (seen, seen),
                _ => continue,
            };
            assert!(
                least <= seen && after <= counter,
                "rank {rank} saw a counter go back: {of_rank:?}"
            );
            least = after;
        }
    }
}

fn tokens_form_one_chain(outcomes: &[(usize, Outcome)], last: u64) {
    let mut exchanges = Vec::new();
    for (_, outcome) in outcomes {
        if let Outcome::Exchange { given, taken } = *outcome {
            exchanges.push((taken, given));
        }
    }
    let mut token = 0;
    while let Some(next) = exchanges.iter().position(|&(taken, _)| taken == token) {
        token = exchanges.swap_remove(next).1;
    }
    assert!(exchanges.is_empty() && token == last, "a token was lost or doubled: {outcomes:?}");
}

fn ledger_replays_in_its_recorded_order(outcomes: &[(usize, Outcome)], ledger: &[u64]) {
    let mut writers = Vec::new();
    for (rank, outcome) in outcomes {
        if let Outcome::Write { version, .. } = outcome {
            writers.push((*version, *rank));
        }
    }
    writers.sort_unstable();
    let mut history = vec![0];
    for (expected, &(version, writer)) in writers.iter().enumerate() {
        assert_eq!(version, expected as u64, "an exclusive lock was shared: {writers:?}");
        history.push(advance(history[expected], writer));
    }
    assert_eq!(
        ledger,
        [writers.len() as u64, history[writers.len()]],
        "a write was lost or doubled"
    );
    for (rank, outcome) in outcomes {
        if let Outcome::Write { version, value } | Outcome::Read { version, value } = outcome {
            assert_eq!(
                history.get(*version as usize),
                Some(value),
                "rank {rank} saw a torn ledger"
            );
        }
    }
}

fn witnesses_agree_with_the_journal(records: &[Record], rank: usize) {
    let mut told = vec![0u64; records.len()];
    for (number, &(_, outcome)) in records[rank].journal.iter().enumerate() {
        let (witness, word) = testimony(number, records.len(), outcome);
        told[witness] = told[witness].wrapping_add(word);
    }
    let heard: Vec<_> = records.iter().map(|record| record.window[TESTIMONY + rank]).collect();
    assert_eq!(told, heard, "rank {rank} remembers other outcomes than it told its witnesses");
}
